"""Logs DIMG's mixing weight, and warns when it saturates."""

import statistics
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

_WEIGHT_KEY = 'dimg_visible_weight'
_CHECK_INTERVAL = 20  # steps after the start of an epoch


@HOOKS.register_module()
class DIMGMonitorHook(Hook):
    """Checks the mean visible weight early in each epoch and at its end, and logs the latter."""

    def __init__(self) -> None:
        self.weights: list[float] = []

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if _WEIGHT_KEY not in outputs:
            return
        self.weights.append(outputs[_WEIGHT_KEY])
        is_last_step = self.end_of_epoch(runner.train_dataloader, batch_idx)
        if not is_last_step and len(self.weights) != _CHECK_INTERVAL:
            return
        mean = statistics.fmean(self.weights)
        if not 0.01 < mean < 0.99:
            runner.logger.warning(
                f'Possible collapse: {_WEIGHT_KEY} is saturated at {mean:.3f}, so the '
                'intermediate features equal those of one modality.'
            )
        if is_last_step:
            runner.visualizer.add_scalars({f'labels/{_WEIGHT_KEY}': mean}, step=runner.epoch + 1)
            self.weights.clear()
