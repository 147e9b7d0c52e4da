import pytest
from mmengine import Config

from mucg_plugin import MUCGError
from mucg_plugin.apis.config import load_config

SHIPPED_BASE = "_base_ = __import__('mucg_plugin').config_path('mucg_custom')\n"
TEST_ROOT_KEY = 'test_dataloader.dataset.data_root'


@pytest.fixture
def write_configs(tmp_path):
    """Write a chain of configs, each inheriting the previous one, and return the last path."""

    def write(*sources):
        base = SHIPPED_BASE
        for index, source in enumerate(sources):
            (path := tmp_path / f'layer{index}.py').write_text(base + source)
            base = f'_base_ = {path.name!r}\n'
        return str(path)

    return write


def get_roots(cfg):
    return cfg.train_dataloader.dataset.data_root, cfg.test_dataloader.dataset.data_root


def set_test_root(root):
    return f'test_dataloader = dict(dataset=dict(data_root={root!r}))\n'


@pytest.mark.parametrize(
    ('sources', 'expected'),
    [
        (["data_root = 'a'"], ('a', 'a')),
        (["data_root = 'a'\n" + set_test_root('b')], ('a', 'b')),
        (["data_root = 'a'\n" + set_test_root('data/custom')], ('a', 'data/custom')),
        (["data_root = 'a'\n_base_.test_dataloader.dataset.data_root = 'b'"], ('a', 'b')),
        (["data_root = 'a'", set_test_root('b')], ('a', 'b')),
        (["data_root = 'a'", set_test_root('b'), ''], ('a', 'b')),
        ([set_test_root('b'), "data_root = 'a'"], ('a', 'a')),
        (["data_root = 'a'\n" + set_test_root('b'), "data_root = 'a'"], ('a', 'a')),
        (
            ["data_root = 'a'", set_test_root('b').replace("'b'", "_base_.data_root + '2'")],
            ('a', 'a2'),
        ),
    ],
)
def test_later_file_and_then_nested_key_take_precedence(write_configs, sources, expected):
    assert get_roots(load_config(write_configs(*sources))) == expected


@pytest.mark.parametrize(
    ('options', 'expected'),
    [
        ({'data_root': 'c'}, ('c', 'c')),
        ({TEST_ROOT_KEY: 'c'}, ('a', 'c')),
        ({TEST_ROOT_KEY: 'd', 'data_root': 'c'}, ('c', 'd')),
        ({TEST_ROOT_KEY: 'b', 'data_root': 'c'}, ('c', 'b')),
    ],
)
def test_options_take_precedence_over_files(write_configs, options, expected):
    path = write_configs("data_root = 'a'\n" + set_test_root('b'))
    assert get_roots(load_config(path, options)) == expected


@pytest.mark.parametrize('seed', [0, 1, 3])
def test_nested_seed_option_overrides_short_key_in_file(write_configs, seed):
    assert load_config(write_configs('seed = 3'), {'randomness.seed': seed}).randomness.seed == seed


def test_short_key_applies_to_a_copied_loader(write_configs):
    path = write_configs(
        "data_root = 'a'\nval_dataloader = _base_.test_dataloader\n"
        "val_cfg = dict()\nval_evaluator = dict(type='VIReIDMetric')"
    )
    assert load_config(path).val_dataloader.dataset.data_root == 'a'


def test_short_key_in_a_sibling_base_applies(tmp_path):
    (tmp_path / 'site.py').write_text("data_root = 'a'")
    path = tmp_path / 'config.py'
    path.write_text("_base_ = ['site.py', __import__('mucg_plugin').config_path('mucg_custom')]")
    assert get_roots(load_config(str(path))) == ('a', 'a')


def test_joined_child_overrides_short_key_of_parent(write_configs, tmp_path):
    (child := tmp_path / 'child.py').write_text(set_test_root('b'))
    assert get_roots(load_config(f'{write_configs("data_root = 'a'")}+{child}')) == ('a', 'b')


def test_short_key_without_effect_raises(write_configs):
    with pytest.raises(MUCGError, match=r'seed=3 conflicts with randomness\.seed=0'):
        load_config(write_configs('seed = 3\nrandomness = dict(seed=0)'))


def test_failed_read_does_not_change_later_stock_reads(write_configs):
    with pytest.raises(MUCGError):
        load_config(write_configs('model = dict(type=dict(name=1))'))
    assert Config.fromfile(write_configs('seed = 3')).randomness.seed == 0


def test_data_root_given_twice_raises():
    with pytest.raises(MUCGError, match='data_root is given twice'):
        load_config('mucg_custom', {'data_root': 'a'}, data_root='b')


def test_find_unused_parameters_reaches_the_model_wrapper():
    cfg = load_config('mucg_custom', {'find_unused_parameters': True})
    assert cfg.model_wrapper_cfg.find_unused_parameters is True
