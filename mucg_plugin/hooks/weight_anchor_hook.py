"""Weight decay toward the initial backbone, whose features transfer to unseen identities."""

import math

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS
from torch import Tensor

from mucg_plugin.checkpoint.schema import get_checkpoint_metadata
from mucg_plugin.hooks.utils import get_model, is_resuming
from mucg_plugin.models.two_stream import find_early_parameters
from mucg_plugin.utils.errors import require_positive


@HOOKS.register_module()
class WeightAnchorHook(Hook):
    """After each epoch, moves the layers before the last stage toward their initial weights.

    The difference then stays bounded however long the run is. Checkpoints store those weights.

    Args:
        time_constant: The number of epochs in which the difference shrinks by a factor of e, at the
            optimizer's configured learning rate. A scheduler scales the decay with that rate.
        enable: False disables the hook.
    """

    priority = 55  # after CheckpointMetaHook, and before calibration and the schedulers

    def __init__(self, time_constant: float = 12.0, enable: bool = True) -> None:
        require_positive(time_constant=time_constant)
        self.time_constant = time_constant
        self.enable = enable
        self._anchors: dict[str, Tensor] = {}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if is_resuming(runner):
            self._anchors = get_checkpoint_metadata(checkpoint).get('anchor_weights', {})

    def before_train_epoch(self, runner: Runner) -> None:
        if self.enable and runner.epoch == 0:
            self._anchors = {
                name: parameter.detach().to('cpu', copy=True)
                for name, parameter in find_early_parameters(get_model(runner)).items()
                if parameter.requires_grad
            }

    @torch.no_grad()
    def after_train_epoch(self, runner: Runner) -> None:
        groups = runner.optim_wrapper.optimizer.param_groups
        schedule_factor = max(x['lr'] / (x.get('initial_lr', x['lr']) or 1) for x in groups)
        fraction = -math.expm1(-schedule_factor / self.time_constant)
        for name, anchor in self._anchors.items():
            parameter = get_model(runner).get_parameter(name)
            parameter.lerp_(anchor.to(parameter.device), fraction)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if self._anchors:
            get_checkpoint_metadata(checkpoint)['anchor_weights'] = self._anchors
