"""The files that `mucg train` and `mucg test` write to a work directory."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from mmengine import Config
from mmengine.dist import is_main_process
from mmengine.runner import Runner

from mucg_plugin.checkpoint.io import list_checkpoints
from mucg_plugin.configuration.build_errors import build_reporting_runner
from mucg_plugin.evaluation.results import RESULTS_FILE
from mucg_plugin.hooks.work_dir_guard_hook import check_work_dir_unused
from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.output_guard import (
    Output,
    check_outputs,
    find_same_file,
    is_replaceable,
    write_output,
)
from mucg_plugin.utils.output_kinds import OutputKind


def list_config_inputs(cfg: Config) -> list[str]:
    """Return the config file, its `_base_` files, and its `load_from` and label files."""
    # MMEngine's config text has each source file's path on a line of its own.
    paths = [cfg.filename, *filter(os.path.isabs, cfg.text.splitlines()), cfg.get('load_from')]
    paths.append((cfg.get('train_dataloader') or {}).get('dataset', {}).get('infrared_labels'))
    return [path for path in paths if isinstance(path, str)]


def check_lock_file(work_dir: str | Path) -> None:
    """Raise `MUCGError` if locking `work_dir` would truncate a file."""
    check_outputs([Output(Path(work_dir, '.lock'), output_kinds.LOCK)])


def check_train_outputs(cfg: Config) -> None:
    """Raise `MUCGError` if training would replace an input or another run's file."""
    work_dir = Path(cfg.work_dir)
    if not (cfg.resume and find_same_file(cfg.load_from, list_checkpoints(work_dir))):
        check_work_dir_unused(cfg.work_dir)
        best_checkpoint = next(work_dir.glob('best_*_epoch_*.pth'), None)
        if best_checkpoint and (cfg.default_hooks.get('checkpoint') or {}).get('save_best'):
            raise MUCGError(f'save_best could overwrite {best_checkpoint}. Use another --work-dir.')
    outputs = [
        Output(work_dir / RESULTS_FILE, output_kinds.TRAIN_RESULTS),
        Output(work_dir / 'last_checkpoint', output_kinds.LAST_CHECKPOINT),
        *_iterate_feature_outputs(cfg, 'val_evaluator', 'test_evaluator'),
    ]
    check_outputs(outputs, list_config_inputs(cfg))


def check_test_outputs(cfg: Config) -> None:
    """Raise `MUCGError` if testing would replace an input or a training run's file."""
    # Even in an unfinished run, results.json would mark the run as finished.
    if Path(cfg.work_dir, 'last_checkpoint').exists():
        raise MUCGError(
            f'--work-dir={cfg.work_dir} contains a training run, which owns its {RESULTS_FILE}. '
            'Choose another --work-dir.'
        )
    outputs = [
        Output(Path(cfg.work_dir, RESULTS_FILE), output_kinds.TEST_RESULTS),
        *_iterate_feature_outputs(cfg, 'test_evaluator'),
    ]
    check_outputs(outputs, list_config_inputs(cfg))


def build_runner_with_safe_dump(cfg: Config, kind: OutputKind) -> Runner:
    """Build a stock Runner, whose config dump replaces only an earlier dump of `kind`.

    MMEngine names the dump after `cfg.filename`. If that path is an input or another file, the
    dump is `<name>_1.py`, `<name>_2.py` and so on.
    """
    stem, inputs = Path(cfg.filename or 'config').stem, list_config_inputs(cfg)
    names = itertools.chain([stem], (f'{stem}_{number}' for number in itertools.count(1)))
    dump_path = next(
        path
        for path in (Path(cfg.work_dir, f'{name}.py') for name in names)
        if is_replaceable(Output(path, kind)) and not find_same_file(path, inputs)
    )
    # MMEngine writes in place and through links, so it gets a temporary name.
    temporary_path = dump_path.with_name(f'.mucg-{dump_path.name}')
    runner = build_reporting_runner(
        Config(cfg.to_dict(), cfg_text=cfg.text or '\n', filename=str(temporary_path))
    )
    if is_main_process():
        content = temporary_path.read_bytes()
        temporary_path.unlink()
        write_output(Output(dump_path, kind), content)
    return runner


def _iterate_feature_outputs(cfg: Config, *evaluator_keys: str) -> Iterator[Output]:
    paths = set()
    for evaluator in filter(None, map(cfg.get, evaluator_keys)):
        metrics = evaluator.get('metrics', evaluator) if isinstance(evaluator, dict) else evaluator
        for metric in [metrics] if isinstance(metrics, dict) else metrics:
            paths.add(metric.get('features_file'))
    return (Output(path, output_kinds.FEATURES) for path in paths if path)
