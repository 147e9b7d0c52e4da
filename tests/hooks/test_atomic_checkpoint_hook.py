import errno
import os

from support import (
    assert_cli_error,
    run_training,
)


def test_non_finite_weights_are_not_saved(dataset_root, tmp_path):
    options = 'optim_wrapper.optimizer.lr=1e41', 'train_dataloader.batch_sampler.steps_per_epoch=1'
    with assert_cli_error('is not finite'):
        run_training(dataset_root, tmp_path, *options)
    assert not list(tmp_path.glob('*.pth'))


def test_full_disk_preserves_existing_checkpoints(dataset_root, unchanged_work_dir, monkeypatch):
    def raise_disk_full(descriptor):
        if os.fstat(descriptor).st_size > 100_000:  # a checkpoint, not the config dump
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, 'fsync', raise_disk_full)
    options = 'train_cfg.max_epochs=3', 'default_hooks.checkpoint.max_keep_ckpts=1', '--resume'
    with assert_cli_error('Cannot write .*epoch_3.pth: No space left'):
        run_training(dataset_root, unchanged_work_dir, *options)
    assert not list(unchanged_work_dir.glob('.*.part'))
