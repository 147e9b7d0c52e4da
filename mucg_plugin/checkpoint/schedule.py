"""Recomputes the learning-rate schedule of a run that is resumed with another `max_epochs`."""

import warnings
from typing import Any

from mmengine.hooks import ParamSchedulerHook
from mmengine.runner import Runner

from mucg_plugin.utils.errors import MUCGError


def update_schedule_state(runner: Runner, checkpoint: dict[str, Any]) -> None:
    """Replace the checkpoint's schedule with that of an uninterrupted run of `runner`.

    A scheduler's `end` defaults to `max_epochs`, and loading its state would restore the old one.
    The runner's new schedulers are therefore stepped up to the checkpoint's epoch instead.

    Raises:
        MUCGError: If this is needed, and a scheduler depends on past validation metrics.
    """
    schedulers = runner.param_schedulers or []
    saved_ends = [state['end'] for state in checkpoint.get('param_schedulers', [])]
    if saved_ends == [scheduler.end for scheduler in schedulers]:
        return
    for scheduler in schedulers:
        if getattr(scheduler, 'need_val_args', False):
            raise MUCGError(
                f'Cannot resume with train_cfg.max_epochs={runner.max_epochs}: the schedule of '
                f'{type(scheduler).__name__} depends on past validation metrics.'
            )
    hooks = [hook for hook in runner.hooks if isinstance(hook, ParamSchedulerHook)]
    epoch_count, step_count = checkpoint['meta']['epoch'], checkpoint['meta']['iter']
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'Detected call of `scheduler.step')
        for hook in hooks:
            for _ in range(epoch_count):
                for step in range(step_count // epoch_count):
                    hook.after_train_iter(runner, step)
                hook.after_train_epoch(runner)
    checkpoint.pop('param_schedulers', None)
    optimizer_state = checkpoint['optimizer']
    optimizer_state.pop('base_param_settings', None)  # the wrapper keeps its own, stepped above
    groups = optimizer_state['param_groups'], runner.optim_wrapper.optimizer.param_groups
    for saved_group, group in zip(*groups, strict=True):
        saved_group |= {name: value for name, value in group.items() if name != 'params'}
