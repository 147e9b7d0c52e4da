"""MMEngine writes checkpoints in place, prunes before it writes, and pickles its log buffers."""

import bisect
import copy
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.fileio import LocalBackend, register_backend
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner
from mmengine.utils import apply_to
from mmpretrain.registry import HOOKS

from mucg_plugin.checkpoint.best import format_best_name, restore_best_files, update_best_files
from mucg_plugin.checkpoint.io import SAFE_SCHEME, list_checkpoints, write_checkpoint
from mucg_plugin.checkpoint.validation import find_non_finite_key
from mucg_plugin.evaluation.scoring import METRICS
from mucg_plugin.hooks.checkpoint_meta_hook import CheckpointMetaHook
from mucg_plugin.hooks.utils import find_hook, is_training
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.file_io import write_atomically


@register_backend('mucg_atomic')
class _AtomicBackend(LocalBackend):
    def put(self, obj: bytes, filepath: str | Path) -> None:
        write_atomically(filepath, obj)


@register_backend('mucg_discard')
class _DiscardBackend(LocalBackend):
    def put(self, obj: bytes, filepath: str | Path) -> None:
        """Write nothing: AtomicCheckpointHook has taken the content, and writes it later."""


@HOOKS.register_module()
class AtomicCheckpointHook(CheckpointHook):
    """Always leaves a complete checkpoint, which loads with `torch.load(weights_only=True)`.

    Training waits only for a copy of the state. A thread serializes and writes it. An epoch
    that is validated is saved after its validation, so that a resume continues `save_best`, early
    stopping and the schedulers that monitor a metric.
    """

    priority = 99  # after all other hooks have added to the checkpoint, before the final test

    def __init__(self, interval: int = 1, max_keep_ckpts: int = 2, **kwargs: Any) -> None:
        if not kwargs.get('by_epoch', True) or kwargs.get('out_dir') or kwargs.get('filename_tmpl'):
            raise MUCGError(
                'Exact resume needs epoch_N.pth in the work_dir, so the checkpoint hook '
                'takes no by_epoch=False, out_dir or filename_tmpl.'
            )
        kwargs.setdefault('greater_keys', (*self._default_greater_keys, *METRICS))
        super().__init__(interval, backend_args={'backend': 'mucg_atomic'}, **kwargs)
        if self.args:  # the base class collects unknown arguments
            raise MUCGError(f'{type(self).__name__} has no option {", ".join(self.args)}.')
        self.keep_count = max_keep_ckpts
        self._is_save_due = False  # of the epoch that is being validated
        self._deferred_path: Path | None = None
        self._write: Future | None = None

    def wait_for_write(self) -> None:
        """Wait for the checkpoint that is being written, and raise its error if it failed."""
        write, self._write = self._write, None
        if write:
            write.result()

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        if runner.rank == 0 and (validation := find_hook(runner, CheckpointMetaHook).validation):
            work_dir = Path(runner.work_dir)
            source = str(runner._load_from or '').removeprefix(SAFE_SCHEME)
            source_directory = Path(source).parent if source else work_dir
            for path in restore_best_files(validation, source_directory, work_dir):
                runner.logger.warning(f'{path} is missing. It is needed unless an epoch is better.')

    def after_train_epoch(self, runner: Runner) -> None:
        if not _is_validation_due(runner):
            super().after_train_epoch(runner)
            return
        self._is_save_due = self.every_n_epochs(runner, self.interval, self.save_begin)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        validation = find_hook(runner, CheckpointMetaHook).validation
        if not (self.save_best and metrics and validation and is_training(runner)):
            return
        if 'auto' in self.key_indicators:
            self._init_rule(self.rules, [next(iter(metrics))])
        for metric in self.key_indicators:
            best_metrics = validation['history'].get(validation['best_epochs'].get(metric, 0))
            is_better = self.is_better_than[metric]
            if not best_metrics or is_better(metrics[metric], best_metrics[metric]):
                validation['best_epochs'][metric], self._is_save_due = runner.epoch, True
                runner.logger.info(f'Epoch {runner.epoch} has the best {metric} so far.')

    def after_val(self, runner: Runner) -> None:
        if not is_training(runner):
            return
        is_last = runner.train_loop.stop_training or runner.epoch == runner.max_epochs
        if self._is_save_due or (is_last and self.save_last):
            self._is_save_due = False
            runner.logger.info(f'Saving checkpoint at {runner.epoch} epochs')
            meta = {'epoch': runner.epoch, 'iter': runner.iter}
            self._save_checkpoint_with_step(runner, runner.epoch, meta)

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if self._write and self._write.done():
            self.wait_for_write()

    def after_train(self, runner: Runner) -> None:
        self.wait_for_write()
        validation = find_hook(runner, CheckpointMetaHook).validation
        self.best_ckpt_path_dict = {  # for `published_keys`
            metric: str(Path(runner.work_dir, format_best_name(metric, epoch)))
            for metric, epoch in (validation['best_epochs'] if validation else {}).items()
        }
        super().after_train(runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if non_finite_key := find_non_finite_key(checkpoint['state_dict']):
            raise MUCGError(
                f'Training stopped: {non_finite_key} is not finite. '
                'Saved checkpoints are unchanged.'
            )
        hub = checkpoint['message_hub']
        hub['resumed_keys'] = {
            k: v for k, v in hub['resumed_keys'].items() if k in hub['runtime_info']
        }
        hub['log_scalars'] = {}
        for key in ('meta', 'message_hub'):
            checkpoint[key] = apply_to(
                checkpoint[key], lambda x: isinstance(x, np.generic), np.generic.item
            )
        if self._deferred_path:
            executor = ThreadPoolExecutor(1)
            snapshot = _copy_to_host(checkpoint)
            self._write = executor.submit(self._write_and_prune, snapshot, self._deferred_path)
            executor.shutdown(wait=False)
            checkpoint.clear()

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        self.wait_for_write()
        self._deferred_path = Path(runner.work_dir, f'epoch_{step}.pth')
        self.last_ckpt = str(self._deferred_path)
        try:
            runner.save_checkpoint(
                runner.work_dir,
                self._deferred_path.name,
                save_optimizer=self.save_optimizer,
                save_param_scheduler=self.save_param_scheduler,
                meta=meta,
                backend_args={'backend': 'mucg_discard'},
            )
        finally:
            self._deferred_path = None

    def _write_and_prune(self, checkpoint: dict, path: Path) -> None:
        write_checkpoint(checkpoint, path)
        write_atomically(path.with_name('last_checkpoint'), str(path))
        update_best_files(checkpoint, path.parent)
        saved = list_checkpoints(path.parent)
        # Later files can only be corrupt ones that a resume has skipped.
        saved = saved[: saved.index(path) + 1]
        for stale_path in saved[: -self.keep_count] if self.keep_count > 0 else []:
            stale_path.unlink()


def _is_validation_due(runner: Runner) -> bool:
    """Return whether EpochBasedTrainLoop validates the epoch that is ending."""
    loop, epoch = runner.train_loop, runner.epoch + 1
    interval = loop.dynamic_intervals[bisect.bisect(loop.dynamic_milestones, epoch + 1) - 1]
    is_scheduled = epoch % interval == 0 or epoch == loop.max_epochs
    return runner.val_loop is not None and epoch >= loop.val_begin and is_scheduled


def _copy_to_host(checkpoint: dict) -> dict:
    """Deep-copy a checkpoint, whose tensors and lists may alias the live training state."""
    host_copies: dict[int, Any] = {}

    def copy_tensor(tensor: torch.Tensor) -> None:
        host_copies[id(tensor)] = tensor.detach().to('cpu', copy=True)

    apply_to(checkpoint, torch.is_tensor, copy_tensor)
    return copy.deepcopy(checkpoint, host_copies)
