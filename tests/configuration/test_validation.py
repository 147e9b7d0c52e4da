import re

import pytest

from mucg_plugin import MUCGError
from mucg_plugin.apis.config import load_config, parse_options


@pytest.mark.parametrize(
    'option',
    [
        'activation_checkpointing=encoder.backbone',
        'auto_scale_lr.enabled=True',
        'compile=True',
        'data_preprocessor.mean=1,2,3',
        'default_hooks.checkpoint.interval=x',
        'default_hooks.checkpoint.save_best=auto',
        'default_hooks.checkpoint.type=CheckpointHook',
        'default_hooks.confidence.enable=no',
        'default_hooks.labeling=None',
        'default_hooks.logger.interval=0',
        'default_hooks.param_scheduler=None',
        'default_hooks.runtime_info=None',
        'default_hooks.sampler_seed=None',
        'default_hooks.scan.begin=1.5',
        'default_scope=None',
        'efficient_conv_bn_eval=encoder.backbone.network.layer1',
        'env_cfg.cudnn_benchmarks=False',
        'launcher=pytorch',
        'log_level=quiet',
        'model.backbone.norm_eval=no',
        'model.data_preprocessor.augments.flip.prob=50',
        'model.data_preprocessor.mean=1,2',
        'model.data_preprocessor.std=1,0,1',
        'model.heads.wil.loss_weight=0,5',
        'model.heads.wil.loss_weight=nan',
        'model.separate_stems=flase',
        'model_wrapper_cfg.broadcast_buffers=True',
        'model_wrapper_cfg.type=MMDistributedDataParallel',
        'optim_wrapper.accumulative_counts=0',
        'optim_wrapper.clip_grad.maxnorm=1',
        'optim_wrapper.optimizer.lr=0,5',
        'optim_wrapper.optimizer.type=Adafactor',
        'optim_wrapper.optimizer.type=LBFGS',
        'param_scheduler.1.gamma=0,1',
        'param_scheduler.5.end=3',
        'randomness.diff_rank_seed=True',
        'randomness.sed=1',
        'resume=epoch_1.pth',
        'sync_bn=True',
        'test_cfg.fp16=True',
        'test_dataloader.collate_fn.type=default_collate',
        'test_dataloader.dataset.split=train',
        'test_dataloader.drop_last=True',
        'test_dataloader.sampler.type=InfiniteSampler',
        'test_dataloader=None',
        'test_evaluator.type=Accuracy',
        'train_cfg.by_epoch=False',
        'train_cfg.max_epochs=0',
        'train_cfg.max_epochs=two',
        'train_cfg.type=IterBasedTrainLoop',
        'train_cfg.val_interval=0',
        'train_dataloader.batch_sampler=None',
        'train_dataloader.dataset.split=test',
        'train_dataloader.dataset.type=RepeatDataset',
        'train_dataloader.num_batch_per_epoch=2',
        'val_cfg.type=ValLoop',
    ],
)
def test_invalid_option_raises_one_line_with_its_key(option):
    key = option.partition('=')[0].removesuffix('.type')
    with pytest.raises(MUCGError, match=re.escape(key)) as exception_info:
        load_config('mucg_custom', parse_options([option]))
    assert '\n' not in str(exception_info.value)


@pytest.mark.parametrize(
    ('options', 'key'),
    [
        ({'custom_hooks': [{'type': 'EarlyStoppingHook', 'monitor': 'mAP'}]}, 'custom_hooks.0'),
        ({'param_scheduler': [{'type': 'ReduceOnPlateauLR'}]}, 'param_scheduler.0'),
    ],
)
def test_monitor_without_validation_raises(options, key):
    with pytest.raises(MUCGError, match=f'{key}.monitor=.* needs validation'):
        load_config('mucg_custom', options)


def test_co_teaching_model_arguments_are_type_checked():
    with pytest.raises(MUCGError, match=r'model\.test_flip must be True or False'):
        load_config('ward/dpis', {'model.test_flip': 'no'})
