"""Prevents a new run from overwriting an existing one."""

from pathlib import Path

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from mucg_plugin.checkpoint.io import list_checkpoints
from mucg_plugin.evaluation.results import RESULTS_FILE
from mucg_plugin.utils.errors import MUCGError


@HOOKS.register_module()
class WorkDirGuardHook(Hook):
    """Raises MUCGError if training starts at epoch 0 in a directory that contains a run."""

    priority = 'VERY_HIGH'

    def before_train(self, runner: Runner) -> None:
        if runner.epoch == 0:
            check_work_dir_unused(runner.work_dir)


def check_work_dir_unused(work_dir: str) -> None:
    """Raise MUCGError if `work_dir` contains results or checkpoints."""
    if existing := [*Path(work_dir).glob(RESULTS_FILE), *list_checkpoints(work_dir)]:
        raise MUCGError(
            f'{work_dir} already contains a run ({existing[-1].name}). '
            'Continue it with --resume, or choose another --work-dir.'
        )
