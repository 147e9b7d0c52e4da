"""`mucg sweep`: runs unfinished experiments and tabulates all results."""

import hashlib
import itertools
import json
import os
import pprint
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmengine import Config

from mucg_plugin.apis.config import (
    CONFIG_DIR,
    build_dataset,
    get_run_name,
    load_config,
    parse_options,
)
from mucg_plugin.apis.runs import lock_work_dir
from mucg_plugin.checkpoint.input_files import compute_input_digests
from mucg_plugin.checkpoint.training_settings import list_ordered_names
from mucg_plugin.configuration.tree import get_value
from mucg_plugin.evaluation.results import RESULTS_FILE, read_results
from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.errors import MUCGError, get_error_summary
from mucg_plugin.utils.output_guard import Output, check_outputs, write_output
from mucg_plugin.visualization.display_names import format_row_name, get_method_name
from mucg_plugin.visualization.figures import FigureOptions, build_sweep_figure, save_figure
from mucg_plugin.visualization.run_groups import get_run_groups_output, write_run_groups
from mucg_plugin.visualization.tables import (
    ExperimentSummary,
    format_reranked_metric,
    list_table_outputs,
    write_tables,
)


class Experiment(NamedTuple):
    """A config and its overrides: one row of a results table."""

    label: str
    config: str
    options: Mapping[str, Any] = {}
    reported_metrics: Mapping[str, float] = {}  # the paper's values by metric name
    display_name: str = ''  # see `ExperimentSummary`


def run_sweep(
    configs: Sequence[str],
    vary: Sequence[str] = (),
    over: Sequence[str] = (),
    work_dir: str = 'work_dirs/sweeps',
    data_root: str | None = None,
    cfg_options: dict[str, Any] | None = None,
    names: Sequence[str] | None = None,
    rerank: Sequence[bool | str] = (),
    **figure_options: Any,
) -> None:
    """Run each config with each combination of `vary`, and average over those of `over`.

    Both are lists of axes for `expand_axes`. Finished runs in `work_dir` are reused.

    Args:
        names: The name of each config in tables and figures.
        rerank: The kinds of re-ranking, as in `apis.runs.test`, that get their own columns.
        **figure_options: The arguments of `FigureOptions`.

    Raises:
        MUCGError: If an argument is invalid, or a run failed. The tables are written first.
    """
    if names and not len(configs) == len(names) == len(set(names)):
        raise MUCGError(f'--names={names} must have a distinct name for each of {list(configs)}.')
    experiments = [
        Experiment(
            f'{get_run_name(config)} {_format_options(options)}'.strip(),
            config,
            options,
            display_name=format_row_name(name, options),
        )
        for config, name in zip(configs, names or list_display_names(configs), strict=True)
        for options in expand_axes(vary)
    ]
    stem, has_figure = Path(work_dir, 'summary'), len(configs) == len(vary) == 1
    figure = FigureOptions(**figure_options)
    check_outputs(list_summary_outputs(stem, has_figure))
    summaries = run_experiments(experiments, over, work_dir, data_root, cfg_options, rerank)
    write_summary(summaries, stem, figure if has_figure else None)
    raise_on_failures(summaries)


def list_display_names(configs: Sequence[str]) -> list[str]:
    """Name each config after its method, and add its own name if two methods are equal."""
    names = []
    for config in configs:
        parts = [config] if Path(config).is_file() else config.split('+')
        parent, *children = map(_get_config_name, parts)
        # The shipped baselines and ablations are changes to MUCG.
        changes = _get_shipped_name(parts[1]) if children else None
        is_implied = parent == 'MUCG' and changes and changes.startswith(('baselines', 'ablations'))
        names.append(', '.join(children if is_implied else [parent, *children]))
    return [
        f'{name} ({config})' if names.count(name) > 1 else name
        for name, config in zip(names, configs, strict=True)
    ]


def list_summary_outputs(stem: Path, has_figure: bool) -> list[Output]:
    """Return the files that `write_summary` writes."""
    figure_outputs = _list_figure_outputs(stem) if has_figure else []
    return [*list_table_outputs(stem), get_run_groups_output(stem), *figure_outputs]


def write_summary(
    summaries: Sequence[ExperimentSummary], stem: Path, figure_options: FigureOptions | None
) -> None:
    """Write the tables, the list of runs, and with `figure_options` a figure."""
    write_tables(summaries, stem)
    write_run_groups(summaries, stem)
    if figure_options:
        for output in _list_figure_outputs(stem):
            save_figure(build_sweep_figure(summaries), output, figure_options)


def run_experiments(
    experiments: Sequence[Experiment],
    over: Sequence[str],
    work_dir: str,
    data_root: str | None,
    cfg_options: dict[str, Any] | None,
    rerank: Sequence[bool | str] = (),
) -> list[ExperimentSummary]:
    """Run each experiment with each combination of `over`. Failures are recorded, not raised."""
    summaries = []
    for experiment in experiments:
        _require_distinct_keys([*experiment.options, *(axis.partition('=')[0] for axis in over)])
        summary = ExperimentSummary(
            experiment.label,
            experiment.options,
            experiment.reported_metrics,
            [],
            [],
            experiment.display_name,
        )
        for repeat_options in expand_axes(over):
            name = f'{experiment.label} {_format_options(repeat_options)}'.strip()
            root_option = {'data_root': data_root} if data_root else {}
            options = {**(cfg_options or {}), **root_option, **experiment.options, **repeat_options}
            try:
                cfg = load_config(experiment.config, options)
                if rerank and get_value(cfg, 'test_evaluator.rerank'):
                    raise MUCGError('Re-ranking columns need test_evaluator.rerank=False.')
                results = _run_or_resume(cfg, name, Path(work_dir), get_run_name(experiment.config))
                for kind in rerank:
                    run_directory = Path(work_dir, results['directory_name'])
                    results['metrics'] |= _score_reranked(run_directory, results, kind)
                summary.results.append(results)
            except MUCGError as error:
                summary.failures.append(f'{name}: {get_error_summary(error)}')
                print(f'failed: {summary.failures[-1]}', flush=True)
        summaries.append(summary)
    return summaries


def raise_on_failures(summaries: Sequence[ExperimentSummary]) -> None:
    """Raise a `MUCGError` that lists the failed runs, if there are any."""
    if failures := [failure for summary in summaries for failure in summary.failures]:
        raise MUCGError('\n  '.join([f'{len(failures)} run(s) failed:', *failures]))


def expand_axes(axes: Sequence[str]) -> list[dict[str, Any]]:
    """Return the Cartesian product of `axes`: ['a=1..3', 'b=x,y'] yields six option dicts."""
    _require_distinct_keys([axis.partition('=')[0] for axis in axes])
    choices = []
    for axis in axes:
        key, _, text = axis.partition('=')
        if range_match := re.fullmatch(r'(\d+)\.\.(\d+)', text):
            values = list(map(str, range(int(range_match[1]), int(range_match[2]) + 1)))
        else:  # a comma inside brackets belongs to its value
            values = re.findall(r'(?:\([^)]*\)|\[[^\]]*\]|[^,])+', text)
        if not values:
            raise MUCGError(f'Expected KEY=A,B or KEY=1..10, found {axis!r}.')
        choices.append([f'{key}={value.strip()}' for value in dict.fromkeys(values)])
    return [parse_options(pairs) for pairs in itertools.product(*choices)]


def _run_or_resume(cfg: Config, name: str, work_dir: Path, prefix: str) -> dict[str, Any]:
    """Train in a subprocess unless the run is finished, and return its results.

    Their `directory_name` is that of the run in `work_dir`.
    """
    digest = _compute_settings_digest(cfg)
    run_directory = next(work_dir.glob(f'*-{digest}'), work_dir / f'{prefix}-{digest}')
    with lock_work_dir(run_directory, wait=True):  # a killed sweep's subprocess may still run
        is_finished = (run_directory / RESULTS_FILE).exists()
    print(
        f'{"already finished" if is_finished else "running"}: {name} ({run_directory})', flush=True
    )
    if not is_finished:
        write_output(
            Output(run_directory / 'settings.py', output_kinds.SWEEP_CONFIG), _format_config(cfg)
        )
        _run_command('train', run_directory, '--work-dir', str(run_directory), '--resume')
    return read_results(run_directory) | {'directory_name': run_directory.name}


def _score_reranked(run_directory: Path, results: dict, rerank: bool | str) -> dict[str, float]:
    """Test a run's checkpoint with re-ranking unless that is done, and return its metrics."""
    test_directory = run_directory / ('rerank' if rerank is True else f'{rerank}-rerank')
    if not (test_directory / RESULTS_FILE).exists():
        print(f're-ranking: {test_directory}', flush=True)
        name = results.get('epoch_selection', {}).get('file_name', f'epoch_{results["epoch"]}.pth')
        arguments = [str(run_directory / name), '--work-dir', str(test_directory)]
        arguments += ['--cfg-options', f'test_evaluator.rerank={rerank}']
        _run_command('test', run_directory, *arguments)
    metrics = read_results(test_directory)['metrics']
    return {format_reranked_metric(name, rerank): value for name, value in metrics.items()}


def _run_command(name: str, run_directory: Path, *arguments: str) -> None:
    """Run `mucg <name>` on a run's settings in a subprocess, and append to the run's log."""
    command = [sys.executable, '-m', 'mucg_cli', name, str(run_directory / 'settings.py')]
    environment = {**os.environ, 'PYTHONPATH': os.pathsep.join(sys.path)}
    log_path = run_directory / 'output.log'
    with log_path.open('a') as log:
        process = subprocess.run([*command, *arguments], stdout=log, stderr=log, env=environment)
    if process.returncode:
        last_line = log_path.read_text(errors='replace').strip().rpartition('\n')[2]
        raise MUCGError(f'exit status {process.returncode}: {last_line} (see {log_path})')


def _compute_settings_digest(cfg: Config) -> str:
    """Hash the inputs that determine a run's results: the config and the files' content."""
    settings = cfg.to_dict()
    del settings['work_dir']
    settings['input_files'] = compute_input_digests(settings)
    settings['key_order'] = list_ordered_names(settings)
    for split in ('train', 'val', 'test') if cfg.get('val_dataloader') else ('train', 'test'):
        loader, dataset = settings[f'{split}_dataloader'], build_dataset(cfg, split)
        loader['dataset']['data_root'] = str(dataset.root.resolve())
        loader['images'] = [
            (record.path, record.is_infrared, record.identity, record.camera)
            for record in dataset.records
        ]
        loader['image_digests'] = dataset.get_content_digests()
        loader['trials'] = [  # a dataset may read them from its protocol files
            [indices.tolist() for trial in protocol.trials for indices in trial]
            for protocol in dataset.metainfo.get('protocols', [])
        ]
        for machine_dependent in ('num_workers', 'pin_memory'):
            loader.pop(machine_dependent, None)
    text = json.dumps(settings, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def _format_config(cfg: Config) -> str:
    """Return `cfg` as Python. `pretty_text` sorts keys, which would reorder the augmentations."""
    return ''.join(
        f'{key} = {pprint.pformat(value, sort_dicts=False)}\n'
        for key, value in cfg.to_dict().items()
    )


def _require_distinct_keys(keys: Sequence[str]) -> None:
    """Reject a key on two axes: one would override the other, so that runs would repeat."""
    for key in keys:
        if keys.count(key) > 1:
            raise MUCGError(f'{key} is varied twice; give it to one --vary or --over.')


def _list_figure_outputs(stem: Path) -> list[Output]:
    return [Output(stem.with_suffix(s), output_kinds.SWEEP_FIGURE) for s in ('.png', '.pdf')]


def _get_config_name(config: str) -> str:
    shipped_name = _get_shipped_name(config)
    return get_method_name(shipped_name) if shipped_name else Path(config).stem


def _get_shipped_name(config: str) -> str | None:
    """Return the name of a shipped config, given by name or by path, or None for a user's file."""
    path = Path(config).resolve() if Path(config).is_file() else CONFIG_DIR / config
    if not path.is_relative_to(CONFIG_DIR):
        return None
    return path.relative_to(CONFIG_DIR).as_posix().removesuffix('.py')


def _format_options(options: Mapping[str, Any]) -> str:
    return ' '.join(f'{key}={value}' for key, value in options.items())
