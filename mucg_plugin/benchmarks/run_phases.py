"""Times the first epochs of `mucg train mucg_sysu` by phase, and extrapolates to the recipe."""

import itertools
import math
import statistics
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from mucg_plugin.apis.runs import train
from mucg_plugin.benchmarks.training import OFFLINE_OPTIONS
from mucg_plugin.datasets import SYSUMM01
from mucg_plugin.hooks.utils import find_hook

_EPOCH_COUNT = 3
_STEPS_PER_EPOCH, _WARMUP_STEPS = (300, 5) if torch.cuda.is_available() else (1, 1)


@HOOKS.register_module()
class PhaseTimerHook(Hook):
    """Records when each phase of a run ends, and stops the run after a few epochs."""

    priority = 'HIGHEST'

    def __init__(self) -> None:
        self.end_times: list[tuple[str, float]] = []

    def before_train_epoch(self, runner: Runner) -> None:
        self.end_phase('checkpoint' if runner.epoch else 'start-up')

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if runner.epoch and not batch_idx:
            self.end_phase('labeling' if runner.epoch > 1 else 'first labeling')

    def after_train_iter(self, runner: Runner, batch_idx: int, **kwargs: Any) -> None:
        if runner.iter + 1 == _WARMUP_STEPS:
            self.end_phase('compilation')

    def after_train_epoch(self, runner: Runner) -> None:
        self.end_phase('steps' if runner.epoch else 'first steps')
        runner.train_loop.stop_training = runner.epoch + 1 == _EPOCH_COUNT

    def end_phase(self, name: str) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.end_times.append((name, time.perf_counter()))


def measure_run_phases(root: Path) -> list[list[str]]:
    """Return a table of each phase's time, and of its total in the recipe on the real dataset."""
    options = {
        **OFFLINE_OPTIONS,
        'model.compile_stages': torch.cuda.is_available(),
        'train_dataloader.batch_sampler.steps_per_epoch': _STEPS_PER_EPOCH,
        'default_hooks.phase_timer': {'type': 'PhaseTimerHook'},
    }
    start_time = time.perf_counter()
    runner = train('mucg_sysu', str(root), str(root.with_name('run')), cfg_options=options)
    timer = find_hook(runner, PhaseTimerHook)
    timer.end_phase('last checkpoint and test')
    durations = defaultdict(list)
    for (_, start), (name, end) in itertools.pairwise([('', start_time), *timer.end_times]):
        durations[name].append(end - start)
    del durations['first steps']
    durations['step'] = [seconds / _STEPS_PER_EPOCH for seconds in durations.pop('steps')]

    epochs, visible_count = runner.max_epochs, SYSUMM01.PUBLISHED['train'][1]
    steps = epochs * math.ceil(visible_count / (runner.cfg.train_dataloader.batch_size / 2))
    counts = {'step': steps, 'checkpoint': epochs - 1, 'labeling': epochs - 2}
    rows, total_minutes = [['phase', 'time (s)', 'count', 'in the recipe (min)']], 0.0
    for name, values in durations.items():
        seconds, count = statistics.mean(values), counts.get(name, 1)
        total_minutes += seconds * count / 60
        rows.append([name, f'{seconds:.3g}', str(count), f'{seconds * count / 60:.1f}'])
    return [*rows, [f'{epochs} epochs', '', '', f'{total_minutes:.1f}']]
