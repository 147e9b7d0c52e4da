"""Rejects the MMEngine options that would be ignored, or would corrupt or abort a run."""

import difflib
import logging
from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch
from mmengine import Config
from mmengine.dataset import DefaultSampler
from mmengine.hooks import (
    CheckpointHook,
    DistSamplerSeedHook,
    EarlyStoppingHook,
    ParamSchedulerHook,
    RuntimeInfoHook,
)
from mmengine.optim import ReduceOnPlateauParamScheduler
from mmengine.registry import FUNCTIONS, MODEL_WRAPPERS, Registry
from mmengine.runner import EpochBasedTrainLoop
from mmpretrain import registry

from mucg_plugin.configuration.arguments import validate_argument_types
from mucg_plugin.configuration.constructors import find_class
from mucg_plugin.configuration.short_keys import validate_short_keys
from mucg_plugin.configuration.tree import get_value, iterate_dicts
from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.datasets.sampler import IdentityBatchSampler
from mucg_plugin.engine.distributed import VIReIDDataParallel
from mucg_plugin.evaluation.metric import VIReIDMetric
from mucg_plugin.utils.errors import (
    MUCGError,
    require_in_range,
    require_integer,
    require_known_names,
    require_positive,
)

_EVERY_IMAGE = 'the metrics need every image'
# The keys that must be absent, None or False, and the reason or the alternative.
_UNSUPPORTED_KEYS = {
    'compile': 'use model.compile_stages',
    'efficient_conv_bn_eval': 'inference fuses batch norm itself, and would apply it twice',
    'activation_checkpointing': 'use model.backbone.with_cp=True',
    'randomness.diff_rank_seed': 'the ranks share one batch sequence, and seed their own steps',
    'model_wrapper_cfg.broadcast_buffers': 'buffers are averaged after each epoch',
    'model_wrapper_cfg.detect_anomalous_params': 'the training step does not run this check',
    'train_dataloader.num_batch_per_epoch': 'use train_dataloader.batch_sampler.steps_per_epoch',
    **{f'{split}_cfg.fp16': 'use model.precision' for split in ('val', 'test')},
    **{f'{split}_dataloader.drop_last': _EVERY_IMAGE for split in ('val', 'test')},
    **{f'{split}_dataloader.num_batch_per_epoch': _EVERY_IMAGE for split in ('val', 'test')},
}
# The dicts in which MMEngine would ignore an unknown key, or fail without naming the dict.
_KNOWN_NAMES = {
    'env_cfg': ('cudnn_benchmark', 'dist_cfg', 'mp_cfg', 'resource_limit'),
    'env_cfg.mp_cfg': ('mp_start_method', 'opencv_num_threads'),
    'randomness': ('deterministic', 'diff_rank_seed', 'seed'),
    'auto_scale_lr': ('base_batch_size', 'enable'),
}
_DICT_KEYS = (
    *('model', 'model.heads', 'model_wrapper_cfg', 'optim_wrapper', 'optim_wrapper.optimizer'),
    *('auto_scale_lr', 'data_preprocessor', 'default_hooks', 'env_cfg', 'env_cfg.mp_cfg'),
    *('log_processor', 'model.data_preprocessor'),
    *('randomness', 'visualizer', 'train_cfg', 'val_cfg', 'test_cfg'),
    *('train_dataloader', 'val_dataloader', 'test_dataloader'),
)
_STOCK_HOOK_NAMES = (
    *('runtime_info', 'timer', 'sampler_seed', 'logger', 'param_scheduler', 'checkpoint'),
)


def validate_config(cfg: Config) -> None:
    """Raise a `MUCGError` that names the first invalid or unsupported key. Nothing is built."""
    for key in _DICT_KEYS:
        if not isinstance(value := get_value(cfg, key), Mapping | None):
            raise MUCGError(f'{key} must be a dict, not {value!r}.')
    for key in ('model', 'work_dir', 'randomness', 'test_dataloader', 'test_evaluator', 'test_cfg'):
        if cfg.get(key) is None:
            raise MUCGError(f'The config must set {key}.')
    for key, reason in _UNSUPPORTED_KEYS.items():
        if (value := get_value(cfg, key)) not in (None, False):
            raise MUCGError(f'{key}={value!r} is not supported: {reason}.')
    validate_short_keys(cfg)
    validate_argument_types(cfg)
    _validate_runtime(cfg)
    _validate_model(cfg)
    _validate_preprocessor(cfg)
    _validate_dataloaders(cfg)
    _validate_evaluators(cfg)
    _validate_default_hooks(cfg)
    if cfg.get('train_cfg') is not None:
        _validate_train_loop(cfg)
        _validate_optimizer(cfg)
        _validate_metric_consumers(cfg)


def find_monitored_metrics(cfg: Config) -> dict[str, Any]:
    """Return the options that name validation metrics, by dotted key."""
    monitors = {}
    for root_key, component_registry, base, name, default in (
        ('default_hooks', registry.HOOKS, CheckpointHook, 'save_best', None),
        ('custom_hooks', registry.HOOKS, CheckpointHook, 'save_best', None),
        ('default_hooks', registry.HOOKS, EarlyStoppingHook, 'monitor', None),
        ('custom_hooks', registry.HOOKS, EarlyStoppingHook, 'monitor', None),
        (
            'param_scheduler',
            registry.PARAM_SCHEDULERS,
            ReduceOnPlateauParamScheduler,
            'monitor',
            'loss',
        ),
    ):
        for key, component in iterate_dicts(cfg.get(root_key), root_key):
            if _is_subclass(component, component_registry, base) and component.get(name, default):
                monitors[f'{key}.{name}'] = component.get(name, default)
    return monitors


def _validate_runtime(cfg: Config) -> None:
    seed = cfg.randomness.get('seed')
    if seed is not None and not (type(seed) is int and 0 <= seed < 2**32):
        raise MUCGError(f'randomness.seed must be an integer from 0 to {2**32 - 1}, not {seed!r}.')
    for key, names in _KNOWN_NAMES.items():
        require_known_names(key, get_value(cfg, key) or {}, names)
    for key, choices in {
        'default_scope': ('mmpretrain',),
        'sync_bn': (None, 'torch'),
        'log_level': (*logging.getLevelNamesMapping(),),
        'env_cfg.cudnn_benchmark': (True, False),
        'auto_scale_lr.enable': (True, False),
        'model_wrapper_cfg.find_unused_parameters': (True, False),
    }.items():
        if (value := get_value(cfg, key, choices[0])) not in choices:
            raise MUCGError(f'{key}={value!r} must be {" or ".join(map(str, choices))}.')
    for key in ('auto_scale_lr.base_batch_size', 'log_processor.window_size'):
        require_positive(**{key: get_value(cfg, key)})
    for split in ('train', 'val', 'test'):
        partner = 'optim_wrapper' if split == 'train' else f'{split}_evaluator'
        keys = (f'{split}_dataloader', f'{split}_cfg', partner)
        if 0 < len(missing := [key for key in keys if cfg.get(key) is None]) < len(keys):
            raise MUCGError(f'{", ".join(keys)} must be set together, but {missing[0]} is not.')


def _validate_model(cfg: Config) -> None:
    if 'heads' in cfg.model and not any((cfg.model.heads or {}).values()):
        raise MUCGError('model.heads must have at least one loss head.')
    if cfg.get('launcher', 'none') != 'none' or cfg.get('model_wrapper_cfg'):
        _require_subclass(cfg, 'model_wrapper_cfg', MODEL_WRAPPERS, VIReIDDataParallel)


def _validate_preprocessor(cfg: Config) -> None:
    key, preprocessor = 'model.data_preprocessor', cfg.model.get('data_preprocessor') or {}
    for name, value in (cfg.get('data_preprocessor') or {}).items():
        if preprocessor and preprocessor.get(name) != value:
            raise MUCGError(f'data_preprocessor.{name} would be ignored: set {key}.{name}.')
    for name in ('mean', 'std'):
        match preprocessor.get(name, (1, 1, 1)):
            case [Real(), Real(), Real()] as values if name == 'mean' or min(values) > 0:
                pass
            case value:
                kind = 'numbers' if name == 'mean' else 'positive numbers'
                raise MUCGError(f'{key}.{name} must be 3 {kind}, not {value!r}.')
    for augment_key, augment in iterate_dicts(preprocessor, key):
        if isinstance(augment.get('prob'), Real):
            require_in_range(0, 1, **{f'{augment_key}.prob': augment['prob']})


def _validate_dataloaders(cfg: Config) -> None:
    for name, splits in (('train', ['train']), ('val', ['val', 'test']), ('test', ['test'])):
        key = f'{name}_dataloader'
        if (loader := cfg.get(key)) is None:
            continue
        _require_subclass(cfg, f'{key}.dataset', registry.DATASETS, VIReIDDataset)
        _require_subclass(cfg, f'{key}.sampler', registry.DATA_SAMPLERS, DefaultSampler)
        require_integer(1, **{f'{key}.batch_size': loader.get('batch_size', 1)})
        if (split := loader.dataset.get('split', 'train')) not in splits:
            expected = ' or '.join(map(repr, splits))
            raise MUCGError(f'{key}.dataset.split must be {expected}, not {split!r}.')
        collate_type = get_value(loader, 'collate_fn.type')
        if not loader.get('collate_fn') or collate_type in ('pseudo_collate', 'default_collate'):
            raise MUCGError(f'{key}.collate_fn.type must be vireid_collate, not {collate_type}.')
        if isinstance(collate_type, str) and collate_type not in FUNCTIONS:
            raise MUCGError(f'{key}.collate_fn.type={collate_type!r} is not registered.')
    if cfg.get('train_dataloader') is not None:
        key = 'train_dataloader.batch_sampler'
        _require_subclass(cfg, key, registry.DATA_SAMPLERS, IdentityBatchSampler)
        if not get_value(cfg, 'train_dataloader.sampler.shuffle', True):
            raise MUCGError(
                f'train_dataloader.sampler.shuffle=False is not supported: {key} always shuffles.'
            )


def _validate_evaluators(cfg: Config) -> None:
    metrics = iterate_dicts(cfg.test_evaluator, 'test_evaluator')
    if not any(_is_subclass(metric, registry.METRICS, VIReIDMetric) for _, metric in metrics):
        raise MUCGError(f'test_evaluator={cfg.test_evaluator} must include a VIReIDMetric.')


def _validate_default_hooks(cfg: Config) -> None:
    hooks = cfg.get('default_hooks') or {}
    for name, hook in hooks.items():
        if hook is None and name not in _STOCK_HOOK_NAMES:
            raise MUCGError(
                f'default_hooks.{name}=None is not supported: MMEngine removes only its own '
                'hooks. A labeling hook takes enable=False.'
            )
        if not isinstance(hook, Mapping | None):
            raise MUCGError(f'default_hooks.{name} must be a dict, not {hook!r}.')
    required = {'runtime_info': RuntimeInfoHook, 'sampler_seed': DistSamplerSeedHook}
    if cfg.get('param_scheduler'):
        required['param_scheduler'] = ParamSchedulerHook
    # The commands cannot load the files of MMEngine's default, which pickles its log buffers.
    if hooks.get('checkpoint', True):
        base = registry.HOOKS.get('AtomicCheckpointHook')  # the hooks package imports this module
        _require_subclass(cfg, 'default_hooks.checkpoint', registry.HOOKS, base)
    for name in sorted(required.keys() & hooks.keys()):
        _require_subclass(cfg, f'default_hooks.{name}', registry.HOOKS, required[name])
    key = 'default_hooks.logger.interval'
    require_integer(1, **{key: get_value(cfg, key, 1)})


def _validate_train_loop(cfg: Config) -> None:
    if 'type' in cfg.train_cfg:
        _require_subclass(cfg, 'train_cfg', registry.LOOPS, EpochBasedTrainLoop)
    elif (by_epoch := cfg.train_cfg.get('by_epoch')) not in (True,):
        raise MUCGError(
            f'train_cfg.by_epoch={by_epoch!r} is not supported: pseudo-labels are updated before '
            'each epoch. Set the epoch length with train_dataloader.batch_sampler.steps_per_epoch.'
        )
    for name, default, minimum in (
        ('max_epochs', None, 1),
        ('val_interval', 1, 1),
        ('val_begin', 1, 0),
    ):
        require_integer(minimum, **{f'train_cfg.{name}': cfg.train_cfg.get(name, default)})


def _validate_optimizer(cfg: Config) -> None:
    key, optimizer = 'optim_wrapper.optimizer', cfg.optim_wrapper.get('optimizer')
    optimizer_class = _require_subclass(cfg, key, registry.OPTIMIZERS, torch.optim.Optimizer)
    if optimizer_class in (torch.optim.LBFGS, torch.optim.SparseAdam):
        raise MUCGError(
            f'{key}.type={optimizer.type!r} is not supported: the training step passes no '
            'closure, and its gradients are dense.'
        )
    key = 'optim_wrapper.accumulative_counts'
    require_integer(1, **{key: get_value(cfg, key, 1)})
    if isinstance(clip_grad := cfg.optim_wrapper.get('clip_grad'), Mapping):
        # The wrapper passes these to PyTorch only in the first update.
        limit, *others = (
            ('clip_value', 'foreach')
            if clip_grad.get('type') == 'value'
            else ('max_norm', 'norm_type', 'error_if_nonfinite', 'foreach')
        )
        require_known_names('optim_wrapper.clip_grad', clip_grad, ('type', limit, *others))
        require_positive(**{f'optim_wrapper.clip_grad.{limit}': clip_grad.get(limit, 'unset')})


def _validate_metric_consumers(cfg: Config) -> None:
    for key, metric in find_monitored_metrics(cfg).items():
        if cfg.get('val_cfg') is None:
            raise MUCGError(
                f'{key}={metric!r} needs validation: append +validation to the config name, '
                'or set val_evaluator and val_cfg.'
            )
        if (val_begin := cfg.train_cfg.get('val_begin', 1)) > cfg.train_cfg.max_epochs:
            raise MUCGError(
                f'{key}={metric!r} needs validation, but train_cfg.val_begin={val_begin} is after '
                'the last epoch.'
            )


def _is_subclass(component: Any, component_registry: Registry, base: type) -> bool:
    return issubclass(find_class(component, component_registry, allow_import=True) or object, base)


def _require_subclass(cfg: Config, key: str, component_registry: Registry, base: type) -> type:
    """Return the class of the dict at `key`. Raise `MUCGError` unless it derives from `base`."""
    component = get_value(cfg, key)
    name = get_value(component, 'type')
    found = find_class(component, component_registry, allow_import=True)
    if name and not found:
        similar = difflib.get_close_matches(
            str(name), _list_registered_names(component_registry), 1
        )
        hint = f' Did you mean {similar[0]}?' if similar else ''
        raise MUCGError(f'{key}.type={name!r} is not registered.{hint}')
    if not issubclass(found or object, base):
        raise MUCGError(f'{key}.type must be {base.__name__} or a subclass of it, not {name!r}.')
    return found


def _list_registered_names(component_registry: Registry) -> list[str]:
    return [*component_registry.module_dict, *component_registry.root.module_dict]
