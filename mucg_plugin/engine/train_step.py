"""The training step: guarded against non-finite losses, without waiting for the device."""

import math
from typing import Any

import torch
from mmengine.dist import all_reduce
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from torch import Tensor, nn

from mucg_plugin.utils.errors import CollectiveError


class _PendingLosses:
    """The logged values of one step, averaged over ranks and copied to the host asynchronously."""

    def __init__(self, log_vars: dict[str, Tensor]) -> None:
        values = torch.stack([value.detach().float() for value in log_vars.values()])
        all_reduce(values, 'mean')  # propagates a non-finite loss to all ranks
        self.is_non_finite = ~values[0].isfinite()
        self._names = list(log_vars)
        self._values = values.to('cpu', non_blocking=True)
        self._copy_event = torch.cuda.current_stream().record_event() if values.is_cuda else None

    def read(self) -> dict[str, float]:
        """Wait for the copy and return the values. Raise CollectiveError on a non-finite loss."""
        if self._copy_event:
            self._copy_event.synchronize()
        values = dict(zip(self._names, self._values.tolist(), strict=True))
        if not math.isfinite(values['loss']):
            terms = [
                f'{name} = {value}'
                for name, value in values.items()
                if 'loss' in name and not math.isfinite(value)
            ]
            raise CollectiveError(
                f'Training stopped on a non-finite loss: {", ".join(terms[1:] or terms)}. '
                'The step was not applied, and saved checkpoints are unchanged.'
            )
        return values


class GuardedTrainStep:
    """Runs training steps, and keeps a non-finite loss from changing the weights.

    On a GPU, a fused optimizer or a loss scaler skips the update on the device. The host then
    checks and returns the losses of the previous step, so the device always has work queued.
    With any other optimizer, and on a CPU, it checks the current step before the update.
    """

    def __init__(self) -> None:
        self._pending: _PendingLosses | None = None

    def __call__(
        self, wrapper: nn.Module, model: Any, data: dict, optim_wrapper: OptimWrapper
    ) -> dict[str, float]:
        """Train `model` on one batch. `wrapper` is `model` or its distributed wrapper."""
        inputs = model.data_preprocessor(data, training=True)
        with optim_wrapper.optim_context(wrapper):
            outputs = wrapper(**inputs, mode='loss')
        loss, log_vars = model.parse_losses(outputs)
        current = _PendingLosses(log_vars)
        optim_wrapper.backward(optim_wrapper.scale_loss(loss))

        optimizer = optim_wrapper.optimizer
        has_scaler = isinstance(optim_wrapper, AmpOptimWrapper)
        is_fused = all(group.get('fused') for group in optimizer.param_groups)
        is_deferred = loss.is_cuda and (has_scaler or is_fused)
        values = ((is_deferred and self._pending) or current).read()
        self._pending = current
        if optim_wrapper.should_update():
            if is_fused and not has_scaler:
                optimizer.found_inf = current.is_non_finite.float()  # as GradScaler sets it
            optim_wrapper.step()
            optim_wrapper.zero_grad()
        return values

    def check_last_step(self) -> None:
        """Wait for the last step, and raise CollectiveError if its loss was not finite."""
        if self._pending:
            self._pending.read()

    def __reduce__(self) -> tuple[Any, ...]:
        return GuardedTrainStep, ()  # a copy of a model has no step in progress
