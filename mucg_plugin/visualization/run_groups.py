"""The runs that each curve of a figure averages, and the file in which a sweep lists them."""

import json
from collections.abc import Sequence
from pathlib import Path

from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.errors import MUCGError, get_error_summary
from mucg_plugin.utils.file_io import check_format_version, encode_json
from mucg_plugin.utils.output_guard import Output, write_output
from mucg_plugin.visualization.tables import ExperimentSummary

FORMAT_VERSION = 1
_SUFFIX = '.runs.json'
_SWEEP_FILE = f'summary{_SUFFIX}'

type RunGroups = dict[str, list[Path]]  # work directories by curve name


def get_run_groups_output(stem: Path) -> Output:
    """Return the file that `write_run_groups` writes."""
    return Output(stem.with_suffix(_SUFFIX), output_kinds.SWEEP_RUNS)


def write_run_groups(summaries: Sequence[ExperimentSummary], stem: Path) -> None:
    """List the finished runs of each table row, relative to the directory of `stem`."""
    groups = {
        summary.annotated_name: [run['directory_name'] for run in summary.results]
        for summary in summaries
        if summary.results
    }
    content = encode_json({'format_version': FORMAT_VERSION, 'runs': groups})
    write_output(get_run_groups_output(stem), content)


def group_runs(paths: Sequence[str], named_curves: Sequence[Sequence[str]] = ()) -> RunGroups:
    """Assign work directories to curves.

    Args:
        paths: Work directories of runs or sweeps, or .runs.json files. A run in its sweep's table
            joins the curve of its row. Any other run is a curve, named after its directory.
        named_curves: Each is a name, followed by the work directories to average.

    Raises:
        MUCGError: If there is no run, a curve has no directory, or two curves have one name.
    """
    curves: list[tuple[str, list[Path]]] = []
    sweep_rows: dict[tuple[Path, str], list[Path]] = {}
    base_names = [Path(path).resolve().name for path in dict.fromkeys(paths)]
    for text in dict.fromkeys(paths):
        path = Path(text).resolve()
        index_path = path if path.name.endswith(_SUFFIX) else path / _SWEEP_FILE
        if index_path == path or index_path.exists():
            curves += _read_run_groups(index_path).items()
        elif name := _find_row_name(path):
            sweep_rows.setdefault((path.parent, name), []).append(path)
        else:
            curves.append((path.name if base_names.count(path.name) == 1 else text, [Path(text)]))
    curves += [(name, work_dirs) for (_, name), work_dirs in sweep_rows.items()]
    curves += [(name, list(map(Path, work_dirs))) for name, *work_dirs in named_curves]
    if not curves:
        raise MUCGError('There is no run to plot: give a work directory, or --curve NAME DIR.')
    groups: RunGroups = {}
    for name, work_dirs in curves:
        if not work_dirs:
            raise MUCGError(f'--curve {name} needs a work directory after its name.')
        if name in groups:
            raise MUCGError(f'Two curves have the name {name!r}: name each with --curve NAME DIR.')
        groups[name] = list({path.resolve(): path for path in work_dirs}.values())
    return groups


def _find_row_name(work_dir: Path) -> str | None:
    index_path = work_dir.parent / _SWEEP_FILE
    groups = _read_run_groups(index_path) if index_path.exists() else {}
    return next((name for name, work_dirs in groups.items() if work_dir in work_dirs), None)


def _read_run_groups(path: Path) -> RunGroups:
    try:
        content = json.loads(path.read_bytes())
        check_format_version(content['format_version'], FORMAT_VERSION, path)
        return {name: [path.parent / run for run in runs] for name, runs in content['runs'].items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise MUCGError(f'Cannot read the runs in {path}: {get_error_summary(error)}') from error
