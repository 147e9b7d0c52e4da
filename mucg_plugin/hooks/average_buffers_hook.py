"""Averages running statistics over ranks, without changing constants."""

import torch
from mmengine.dist import all_reduce
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS
from torch.nn.utils import parameters_to_vector


@HOOKS.register_module()
class AverageBuffersHook(Hook):
    """After each epoch, averages the floating-point buffer elements that differ between ranks.

    MMEngine's SyncBuffersHook sums every buffer in its own dtype, which overflows 8-bit constants
    and rounds floating-point ones.
    """

    @torch.no_grad()
    def after_train_epoch(self, runner: Runner) -> None:
        if runner.world_size == 1:
            return
        buffers = [buffer for buffer in runner.model.buffers() if buffer.is_floating_point()]
        values = parameters_to_vector(buffer.double().contiguous() for buffer in buffers)
        mean, minimum, maximum = values.clone(), values.clone(), values.clone()
        for tensor, operation in ((mean, 'mean'), (minimum, 'min'), (maximum, 'max')):
            all_reduce(tensor, operation)
        averaged = torch.where(minimum == maximum, values, mean)
        for buffer, chunk in zip(
            buffers, averaged.split([*map(torch.numel, buffers)]), strict=True
        ):
            buffer.copy_(chunk.view_as(buffer))
