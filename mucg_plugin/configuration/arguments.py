"""Checks scalar config values against the annotations of the constructors that receive them.

Otherwise `enable=no` would be true, and `loss_weight=0,5` would fail in the first training step.
"""

import inspect
import math
import os
import typing
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from types import NoneType
from typing import Any

from mmengine import Config
from mmengine.hooks import EMAHook
from mmengine.model import BaseAveragedModel
from mmengine.runner import EpochBasedTrainLoop, LogProcessor, Runner
from mmpretrain import registry
from torch import Tensor
from torch.utils.data import DataLoader

from mucg_plugin.configuration.constructors import collect_parameters, find_class
from mucg_plugin.configuration.tree import get_value, iterate_dicts
from mucg_plugin.utils.errors import MUCGError

_SPLITS = ('train', 'val', 'test')
_REGISTRY_BY_KEY = {
    'model': registry.MODELS,
    'default_hooks': registry.HOOKS,
    'custom_hooks': registry.HOOKS,
    'optim_wrapper.optimizer': registry.OPTIMIZERS,
    'param_scheduler': registry.PARAM_SCHEDULERS,
    **{f'{split}_dataloader.dataset': registry.DATASETS for split in _SPLITS},
    **{f'{split}_dataloader': registry.DATA_SAMPLERS for split in _SPLITS},
    **{f'{split}_evaluator': registry.METRICS for split in _SPLITS[1:]},
}
# The receivers of the dicts that need no `type`.
_RECEIVER_BY_KEY: dict[str, Callable] = {
    'train_cfg': EpochBasedTrainLoop,
    'randomness': Runner.set_randomness,
    'log_processor': LogProcessor,
    **{f'{split}_dataloader': DataLoader for split in _SPLITS},
}
_TYPE_DESCRIPTIONS = {
    bool: 'True or False',
    int: 'an integer',
    float: 'a number',
    str: 'a string',
    NoneType: 'None',
}


def validate_argument_types(cfg: Config) -> None:
    """Raise `MUCGError` on a scalar argument of the wrong type. Unknown names are not checked."""
    _validate_arguments('', {key: cfg[key] for key in cfg}, Runner)
    for key, receiver in _RECEIVER_BY_KEY.items():
        _validate_arguments(f'{key}.', cfg.get(key) or {}, receiver)
    for root_key, component_registry in _REGISTRY_BY_KEY.items():
        for key, component in iterate_dicts(get_value(cfg, root_key), root_key):
            if component_class := find_class(component, component_registry, allow_import=True):
                _validate_arguments(f'{key}.', component, component_class)
                if issubclass(component_class, EMAHook):  # it forwards its keyword arguments
                    _validate_arguments(f'{key}.', component, BaseAveragedModel)
    if get_value(cfg, 'model.type') == 'CoTeachingModel':  # it forwards its keyword arguments
        _validate_arguments('model.', cfg.model, registry.MODELS.get('VIReIDModel'))


def _validate_arguments(prefix: str, arguments: Mapping[str, Any], receiver: Callable) -> None:
    is_own = receiver.__module__.startswith('mucg_plugin.')
    parameters = collect_parameters(receiver)
    for name, value in arguments.items():
        if name not in parameters:
            continue
        annotation, default = parameters[name].annotation, parameters[name].default
        if annotation is inspect.Parameter.empty and isinstance(default, bool):
            annotation = bool
        is_union = typing.get_origin(annotation) is typing.Union
        types = typing.get_args(annotation) if is_union else (annotation,)
        types = tuple(t for t in types if t is not Tensor) or types  # as in `lr: float | Tensor`
        if not all(isinstance(t, type) and t in _TYPE_DESCRIPTIONS for t in types):
            continue
        if not is_own:
            # Other packages annotate loosely: a model's `kernel_size: int` may take a tuple.
            if value is None or (prefix.startswith('model.') and not isinstance(value, str)):
                continue
            if (int in types and _has_type(value, float)) or (prefix and str in types):
                continue
        if not any(_has_type(value, expected_type) for expected_type in types):
            expected = ' or '.join(_TYPE_DESCRIPTIONS[t] for t in types)
            raise MUCGError(f'{prefix}{name} must be {expected}, not {value!r}.')


def _has_type(value: Any, expected_type: type) -> bool:
    if expected_type is bool:
        return isinstance(value, Integral) and value in (0, 1)
    if expected_type in (int, float):
        is_number = isinstance(value, Integral if expected_type is int else Real)
        return is_number and not isinstance(value, bool) and not math.isnan(value)
    return isinstance(value, (str, os.PathLike) if expected_type is str else expected_type)
