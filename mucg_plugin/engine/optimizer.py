"""An optimizer constructor. MMEngine's one group per parameter makes fused optimizers slow."""

import inspect
from typing import Any

import torch
from mmengine.logging import MMLogger
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from mmpretrain.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIMIZERS
from torch import nn

from mucg_plugin.configuration.constructors import find_class
from mucg_plugin.models.two_stream import find_early_parameters
from mucg_plugin.utils.errors import MUCGError, require_in_range, require_known_names

_PARAMWISE_MULTIPLIERS = (
    *('bias_lr_mult', 'bias_decay_mult', 'norm_decay_mult', 'dwconv_decay_mult'),
    *('flat_decay_mult', 'dcn_offset_lr_mult', 'early_stage_lr_mult'),
)


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class GroupedOptimWrapperConstructor(DefaultOptimWrapperConstructor):
    """Merges the groups whose options are equal, and adds loss scaling for float16 on a GPU.

    `fused=True` is dropped for an optimizer that has no fused implementation.
    `paramwise_cfg.early_stage_lr_mult` multiplies the rate before the backbone's last stage.

    Raises:
        MUCGError: If `paramwise_cfg` has an option that would be ignored.
    """

    optim_wrapper_cfg: dict[str, Any]
    optimizer_cfg: dict[str, Any]

    def __call__(self, model: nn.Module) -> OptimWrapper:
        self._validate_paramwise_cfg(model)
        optimizer_class = find_class(self.optimizer_cfg, OPTIMIZERS, allow_import=True)
        if optimizer_class and 'fused' not in inspect.signature(optimizer_class).parameters:
            self.optimizer_cfg = {k: v for k, v in self.optimizer_cfg.items() if k != 'fused'}
        uses_float16 = any(
            getattr(module, 'compute_dtype', None) == torch.float16 for module in model.modules()
        )
        is_default = self.optim_wrapper_cfg.get('type', 'OptimWrapper') == 'OptimWrapper'
        if uses_float16 and is_default and torch.cuda.is_available():
            self.optim_wrapper_cfg = {**self.optim_wrapper_cfg, 'type': 'AmpOptimWrapper'}
        return super().__call__(model)

    def _validate_paramwise_cfg(self, model: nn.Module) -> None:
        key, options = 'optim_wrapper.paramwise_cfg', self.paramwise_cfg
        known_names = ('custom_keys', 'bypass_duplicate', *_PARAMWISE_MULTIPLIERS)
        require_known_names(key, options, known_names)
        require_in_range(0, **{f'{key}.early_stage_lr_mult': options.get('early_stage_lr_mult', 1)})
        parameter_names = [name for name, _ in model.named_parameters()]
        # Any other option of a custom key is passed to the optimizer's parameter group.
        optimizer_class = (
            find_class(self.optimizer_cfg, OPTIMIZERS, allow_import=True) or torch.optim.Optimizer
        )
        group_names = ('lr_mult', 'decay_mult', *inspect.signature(optimizer_class).parameters)
        for pattern, group_options in options.get('custom_keys', {}).items():
            group_key = f'{key}.custom_keys.{pattern}'
            if not any(pattern in name for name in parameter_names):
                raise MUCGError(
                    f'{group_key} is in no parameter name. Names are like {parameter_names[1]}.'
                )
            require_known_names(group_key, group_options, group_names)
            for name in ('lr_mult', 'decay_mult'):
                require_in_range(0, **{f'{group_key}.{name}': group_options.get(name, 1)})

    def add_params(
        self, params: list[dict], module: nn.Module, prefix: str = '', **kwargs: Any
    ) -> None:
        if prefix:  # a recursive call from the base class
            super().add_params(params, module, prefix, **kwargs)
            return
        # The base class logs three lines per parameter.
        logger, reject_all = MMLogger.get_current_instance(), lambda record: False
        logger.addFilter(reject_all)
        try:
            super().add_params(params, module, **kwargs)
        finally:
            logger.removeFilter(reject_all)
        merged: dict[str, dict] = {}
        early_parameters = set(find_early_parameters(module).values())
        early_multiplier = self.paramwise_cfg.get('early_stage_lr_mult', 1)
        for group in params:
            if early_multiplier != 1 and group['params'][0] in early_parameters:
                group['lr'] = early_multiplier * group.get('lr', self.base_lr)
            options = {key: value for key, value in group.items() if key != 'params'}
            merged.setdefault(repr(options), {**options, 'params': []})['params'] += group['params']
        params[:] = merged.values()
