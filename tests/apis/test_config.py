import pytest
from support import (
    assert_cli_error,
    run_cli,
    run_training,
)

from mucg_plugin.apis.config import load_config


def test_unknown_config_name_is_rejected():
    with assert_cli_error('neither a config file nor a shipped config'):
        run_cli('train', 'mucg_susy')


@pytest.mark.parametrize(
    ('option', 'message'),
    [
        ('trial=2', "unexpected keyword argument 'trial'"),
        ('model.neck.type=DIMG', 'DIMG is not in the .* registry'),
        ('seed', 'Expected KEY=VALUE'),
        ('sed=1', "no top-level key 'sed'. Did you mean seed"),
        ('max_epochs=1', "no top-level key 'max_epochs'"),
        ('randomness.sed=1', 'randomness.sed is unknown'),
        ('model.heads.mlc.loss_weight=3', 'must contain the key "type"'),
        ('default_hooks.votes.enable=False', 'must contain the key "type"'),
        ('seed=-1', 'seed must be an integer'),
        ('image_size=64', r'image_size must be \(height,width\)'),
        ('image_size=64x32', r'image_size must be \(height,width\)'),
        ('train_dataloader.batch_sampler.images_per_person=0', 'images_per_person must be'),
        ('default_hooks.labeling.balance=0', 'balance must be a positive number'),
        ('model.heads.triplet.rows=both', 'rows.*both'),
    ],
)
def test_invalid_option_fails_before_training(dataset_root, tmp_path, option, message):
    with assert_cli_error(message):
        run_training(dataset_root, tmp_path, option)
    assert not list(tmp_path.glob('*.pth'))


def test_custom_top_level_key_can_be_overridden(tmp_path):
    path = tmp_path / 'custom.py'
    path.write_text("_base_ = __import__('mucg_plugin').config_path('mucg_demo')\nsite = 1\n")
    assert load_config(str(path), {'site': 2}).site == 2
