import re

import pytest
from mmpretrain.registry import MODELS
from support import assert_cli_error, run_training
from torch import nn


@pytest.mark.parametrize(
    'option',
    [
        'default_hooks.logger.intervall=1',
        'log_processor.window=1',
        'model.backbone.depth=19',
        'model.backbone.num_stages=9',
        'model.data_preprocessor.augments.flip.prb=1',
        'optim_wrapper.optimizer.lr=-1',
        'param_scheduler.1.step_size=3',
        'test_dataloader.persistent_workers=True',
        "test_evaluator.re_rank='x'",
        'train_cfg.max_iters=4',
    ],
)
def test_build_error_names_the_key_and_value(dataset_root, tmp_path, option):
    with assert_cli_error(re.escape(option)):
        run_training(dataset_root, tmp_path, option)
    assert not list(tmp_path.glob('*.pth'))


@pytest.mark.parametrize(
    ('option', 'message'),
    [
        ('model.heads.mcl.loss_weight=-3', 'model.heads.mcl: loss_weight must be'),
        ('model.heads.wil.threshold=10', 'model.heads.wil: threshold must be'),
        ('model.embedder.num_stripes=-1', 'model.embedder: num_stripes must be'),
        ('default_hooks.checkpoint.intervall=3', 'default_hooks.checkpoint: .* intervall'),
    ],
)
def test_constructor_error_is_prefixed_with_its_key(dataset_root, tmp_path, option, message):
    with assert_cli_error(message):
        run_training(dataset_root, tmp_path, option)


@pytest.mark.parametrize(
    ('argument', 'message'),
    [
        ('momentum=2', 'momentum=2'),
        ('momentun=0.1', 'momentun=0.1'),
        ('ema_type=Mean', "ema_type='Mean'"),
        ('begin_epoch=9', 'begin_epoch=9'),
        ('interval=0', 'interval must be an integer of at least 1, not 0'),
        ('update_buffers=no', "update_buffers must be True or False, not 'no'"),
    ],
)
def test_invalid_ema_argument_is_named(dataset_root, tmp_path, argument, message):
    options = 'default_hooks.ema.type=EMAHook', f'default_hooks.ema.{argument}'
    with assert_cli_error(f'default_hooks.ema.*{re.escape(message)}'):
        run_training(dataset_root, tmp_path, *options)


def test_error_in_a_training_step_keeps_its_traceback(dataset_root, tmp_path, monkeypatch):
    class FaultyHead(nn.Module):
        def loss(self, inputs):
            return nn.Linear(size=1)

    monkeypatch.setitem(MODELS.module_dict, 'FaultyHead', FaultyHead)
    with pytest.raises(TypeError, match="unexpected keyword argument 'size'"):
        run_training(dataset_root, tmp_path, 'model.heads.faulty.type=FaultyHead')
