import pytest

from mucg_plugin.apis.config import load_config
from mucg_plugin.checkpoint.training_settings import (
    describe_initial_weights,
    encode_training_settings,
    find_training_differences,
)


def build_checkpoint(cfg):
    metadata = {
        'settings': encode_training_settings(cfg),
        'initial_weights': describe_initial_weights(cfg),
    }
    return {'meta': {'seed': 0}, 'mucg': metadata}


@pytest.fixture(scope='module')
def checkpoint():
    return build_checkpoint(load_config('mucg_custom'))


@pytest.mark.parametrize(
    ('key', 'value'),
    [
        ('model.heads.mcl.loss_weight', 6),
        ('model.heads.mcl', None),
        ('model.heads.wil.threshold', None),
        ('model.precision', 'bfloat16'),
        ('model.backbone.frozen_stages', 1),
        ('model.backbone.init_cfg', None),
        ('model.backbone.init_cfg.checkpoint', 'hf://timm/resnet50.a1_in1k'),
        ('model.data_preprocessor.std', (1, 1, 1)),
        ('train_dataloader.batch_size', 32),
        ('train_dataloader.batch_sampler.stand_ins', True),
        ('train_dataloader.dataset.image_size', (64, 32)),
        ('train_dataloader.dataset.infrared_labels', True),
        ('train_dataloader.dataset.pipeline', [{'type': 'RandomFlip', 'prob': 0.5}]),
        ('optim_wrapper.optimizer.lr', 0.1),
        ('optim_wrapper.accumulative_counts', 2),
        ('param_scheduler.1.milestones', [30]),
        ('default_hooks.confidence.enable', False),
        ('default_hooks.param_scheduler', None),
        ('custom_hooks', [{'type': 'NeighborVotingHook'}]),
        ('randomness.seed', 1),
        ('sync_bn', 'torch'),
    ],
)
def test_changed_setting_is_the_only_difference(checkpoint, key, value):
    cfg = load_config('mucg_custom')
    cfg.merge_from_dict({key: value})
    assert list(find_training_differences(checkpoint, cfg)) == [key]


def test_settings_that_cannot_affect_training_may_change(checkpoint):
    cfg = load_config('mucg_custom', data_root='moved', cache_dir='cache', work_dir='other')
    cfg.merge_from_dict(
        {
            'log_level': 'DEBUG',
            'default_hooks.logger.interval': 1,
            'default_hooks.checkpoint.max_keep_ckpts': 5,
            'custom_hooks': [{'type': 'EmptyCacheHook'}],
            'train_cfg.max_epochs': 100,
            'train_dataloader.num_workers': 4,
            'train_dataloader.pin_memory': True,
            'test_dataloader.batch_size': 1,
            'test_evaluator.rerank': True,
            'model.test_flip': True,
            'model.compile_stages': True,
            'randomness.seed': None,
            # Other spellings of the same values:
            'model.backbone.strides': [1, 2, 2, 1],
            'model.backbone.type': 'mmpretrain.ResNet',
            'model.backbone.style': 'pytorch',
            'model.heads.mcl.loss_weight': 5.0,
            'optim_wrapper.optimizer.betas': (0.9, 0.999),
            'randomness.deterministic': False,
        }
    )
    assert find_training_differences(checkpoint, cfg) == {}


def test_reordered_augmentations_are_a_difference(checkpoint):
    cfg = load_config('mucg_custom')
    augments = cfg.model.data_preprocessor.augments
    augments['grayscale'] = augments.pop('grayscale')
    assert find_training_differences(checkpoint, cfg) == {
        'model.data_preprocessor.augments': (
            ['grayscale', 'flip', 'erase'],
            ['flip', 'erase', 'grayscale'],
        )
    }


@pytest.mark.parametrize('key', ['load_from', 'model.backbone.init_cfg.checkpoint'])
def test_initial_weights_are_compared_by_content(tmp_path, key):
    (path := tmp_path / 'weights.pth').write_bytes(b'first')
    checkpoint = build_checkpoint(load_config('mucg_custom', {key: str(path)}))
    moved_path = path.rename(tmp_path / 'moved.pth')
    cfg = load_config('mucg_custom', {key: str(moved_path)})
    assert find_training_differences(checkpoint, cfg) == {}
    moved_path.write_bytes(b'second')
    assert list(find_training_differences(checkpoint, cfg)) == [key]
    moved_path.unlink()
    assert find_training_differences(checkpoint, cfg) == {}
