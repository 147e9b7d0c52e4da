import pytest

from mucg_plugin.visualization.display_names import format_row_name


@pytest.mark.parametrize(
    ('options', 'expected'),
    [
        ({}, 'a'),
        ({'model.heads.mcl.loss_weight': 5}, 'a, MCL loss weight = 5'),
        ({'train_cfg.max_epochs': 2, 'seed': 1}, 'a, max epochs = 2, seed = 1'),
    ],
)
def test_row_name_spells_out_options(options, expected):
    assert format_row_name('a', options) == expected
