"""Training and testing, with MMEngine's stock Runner."""

import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from mmengine import Config
from mmengine.dist import is_main_process
from mmengine.runner import Runner
from mmengine.utils.dl_utils import set_multi_processing

from mucg_plugin.apis.config import build_dataset, load_config
from mucg_plugin.apis.run_outputs import (
    build_runner_with_safe_dump,
    check_lock_file,
    check_test_outputs,
    check_train_outputs,
)
from mucg_plugin.checkpoint.feature_settings import apply_feature_settings
from mucg_plugin.checkpoint.io import SAFE_SCHEME, provide_checkpoint, read_checkpoint
from mucg_plugin.checkpoint.resume import read_latest_checkpoint, validate_resume
from mucg_plugin.checkpoint.training_settings import restore_key_order
from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.engine.distributed import init_distributed
from mucg_plugin.hooks.atomic_checkpoint_hook import AtomicCheckpointHook
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.output_kinds import TEST_CONFIG, TRAIN_CONFIG, OutputKind


def train(
    config: str,
    data_root: str | None = None,
    work_dir: str | None = None,
    resume: str | None = None,
    amp: bool = False,
    auto_scale_lr: bool = False,
    launcher: str = 'none',
    cfg_options: dict[str, Any] | None = None,
) -> Runner:
    """Train a model, evaluate the last epoch or that of `save_best`, and return the Runner.

    Args:
        config: See `load_config`.
        resume: A checkpoint path, or 'auto' for the latest valid checkpoint in `work_dir`.
        amp: Use mixed precision, even on a CPU without native bfloat16.
        auto_scale_lr: Multiply the learning rate by the number of ranks.
        launcher: 'none', 'pytorch', 'slurm' or 'mpi'.
        cfg_options: Config overrides by dotted key.

    Raises:
        MUCGError: If the config or data is invalid, `work_dir` is in use, a resumed run's
            settings or images differ from its checkpoint's, or training diverges.
    """
    cfg = load_config(config, cfg_options, data_root=data_root, work_dir=work_dir)
    if amp:
        cfg.model.precision = 'auto' if torch.cuda.is_available() else 'bfloat16'
    if auto_scale_lr:
        default = {'base_batch_size': cfg.train_dataloader.batch_size}
        cfg.auto_scale_lr = {**default, **(cfg.get('auto_scale_lr') or {}), 'enable': True}
    _setup_launcher(cfg, launcher)
    resume = resume or (cfg.get('resume') and (cfg.get('load_from') or 'auto'))
    with lock_work_dir(cfg.work_dir), ExitStack() as stack:
        dataset = build_dataset(cfg, 'train')
        cfg.resume = False
        if resume:  # building the Runner already writes to the work directory
            _prepare_resume(cfg, str(resume), dataset, stack)
        check_train_outputs(cfg)
        cfg.model.num_classes = max(1, len(dataset.identities))
        runner = build_runner(cfg)
        # The Runner deep-copies this dict. A function is not copied, unlike a dataset.
        runner._train_dataloader = {**cfg.train_dataloader, 'dataset': {'type': lambda: dataset}}
        try:
            runner.train()
        finally:  # the lock must cover the background write
            for hook in runner.hooks:
                if isinstance(hook, AtomicCheckpointHook):
                    hook.wait_for_write()
    return runner


def test(
    config: str,
    checkpoint: str,
    data_root: str | None = None,
    work_dir: str | None = None,
    features: str | None = None,
    flip: bool = False,
    rerank: bool | str = False,
    launcher: str = 'none',
    cfg_options: dict[str, Any] | None = None,
) -> dict[str, float]:
    """Evaluate a checkpoint, with its own encoder and preprocessing, and return its metrics.

    Args:
        config: See `load_config`.
        work_dir: Defaults to `test_<checkpoint stem>` next to the checkpoint.
        features: An .npz file to write the test features to.
        flip: Average the features of original and horizontally flipped images.
        rerank: True for k-reciprocal re-ranking, or 'cross-modality'.

    Raises:
        MUCGError: If the config, data or checkpoint is invalid, or there is no test split.
    """
    content = read_checkpoint(checkpoint)  # fail before anything is written
    path = Path(checkpoint)
    work_dir = (
        work_dir or (cfg_options or {}).get('work_dir') or str(path.with_name(f'test_{path.stem}'))
    )
    cfg = load_config(config, cfg_options, data_root=data_root, work_dir=work_dir)
    apply_feature_settings(cfg, content, checkpoint, 'test', cfg_options)
    cfg.resume, cfg.load_from = False, checkpoint
    if flip:
        cfg.model.test_flip = True
    if rerank:
        cfg.test_evaluator.rerank = rerank
    if features:
        cfg.test_evaluator.features_file = features
    check_test_outputs(cfg)
    _setup_launcher(cfg, launcher)
    runner = build_runner(cfg, TEST_CONFIG)
    if not len(runner.test_dataloader.dataset):
        raise MUCGError(f'{runner.test_dataloader.dataset.root} has no test split to score.')
    with provide_checkpoint(str(checkpoint), content):
        del content
        return runner.test()


def build_runner(cfg: Config, dump_kind: OutputKind = TRAIN_CONFIG) -> Runner:
    """Build a stock Runner that loads `cfg.load_from` without unpickling arbitrary objects."""
    if cfg.get('load_from'):
        cfg.load_from = SAFE_SCHEME + str(cfg.load_from).removeprefix(SAFE_SCHEME)
        # The checkpoint replaces the pretrained weights, so they are not loaded.
        cfg.model.backbone.pop('init_cfg', None)
        if cfg.model.backbone.get('pretrained') is True:
            cfg.model.backbone.pretrained = False
    # MMEngine shares a logger between runs of one name that start in the same second.
    work_dir = Path(cfg.work_dir).resolve()
    cfg.setdefault('experiment_name', f'{work_dir.name}_{zlib.crc32(bytes(work_dir)):08x}')
    runner = build_runner_with_safe_dump(cfg, dump_kind)
    # Suppress the deprecation warnings that MMEngine's own calls cause.
    runner.logger.addFilter(
        lambda record: not str(record.msg).startswith(('"FileClient"', '"HardDisk'))
    )
    return runner


@contextmanager
def lock_work_dir(work_dir: str | Path, wait: bool = False) -> Iterator[None]:
    """Hold an exclusive lock on `work_dir`. The OS releases it if the process terminates.

    Raises:
        MUCGError: If another run holds the lock and `wait` is false.
    """
    check_lock_file(work_dir)
    lock = FileLock(Path(work_dir, '.lock'), timeout=-1 if wait else 0)
    try:
        if is_main_process():
            Path(work_dir).mkdir(parents=True, exist_ok=True)
            lock.acquire()
    except Timeout as error:
        raise MUCGError(f'Another run is using {work_dir}.') from error
    try:
        yield
    finally:
        lock.release()


def _setup_launcher(cfg: Config, launcher: str) -> None:
    under_torchrun = 'TORCHELASTIC_RUN_ID' in os.environ
    cfg.launcher = 'pytorch' if launcher == 'none' and under_torchrun else launcher
    init_distributed(cfg.launcher, cfg.get('env_cfg', {}).get('dist_cfg', {}))


def _prepare_resume(cfg: Config, resume: str, dataset: VIReIDDataset, stack: ExitStack) -> None:
    """Validate the checkpoint, if any, and provide it to the Runner while `stack` is open."""
    if resume != 'auto':
        path = resume.removeprefix(SAFE_SCHEME)
        checkpoint = read_checkpoint(path)
    elif latest := read_latest_checkpoint(cfg.work_dir):
        path, checkpoint = latest
    else:
        return
    restore_key_order(cfg, checkpoint)
    # As the Runner does, before workers read the images.
    set_multi_processing(**cfg.get('env_cfg', {}).get('mp_cfg', {}))
    validate_resume(checkpoint, cfg, dataset)
    cfg.resume, cfg.load_from = True, path
    stack.enter_context(provide_checkpoint(path, checkpoint))
