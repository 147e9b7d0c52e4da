import pytest

from mucg_plugin import MUCGError
from mucg_plugin.apis.config import load_config

VALIDATION_ROOT_KEY = 'val_dataloader.dataset.data_root'


@pytest.fixture
def config_with_validation(tmp_path):
    (path := tmp_path / 'config.py').write_text(
        "_base_ = __import__('mucg_plugin').config_path('mucg_custom')\n"
        "val_dataloader = dict(sampler=dict(type='DefaultSampler', shuffle=False),\n"
        "    collate_fn=dict(type='vireid_collate'),\n"
        "    dataset=dict(type='CustomVIReID', data_root='held_out', split='test'))\n"
        "val_cfg, val_evaluator = dict(), dict(type='VIReIDMetric')\n"
    )
    return str(path)


def test_data_root_cannot_move_validation_to_the_test_split(config_with_validation):
    with pytest.raises(MUCGError, match=f'data_root=site .* also set {VALIDATION_ROOT_KEY}'):
        load_config(config_with_validation, data_root='site')


def test_explicit_validation_root_is_kept(config_with_validation):
    cfg = load_config(config_with_validation, {VALIDATION_ROOT_KEY: 'other'}, data_root='site')
    assert cfg.val_dataloader.dataset.data_root == 'other'
    assert cfg.test_dataloader.dataset.data_root == 'site'
