"""results.json, and the table that is printed from it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mucg_plugin.evaluation.scoring import METRICS, flatten_metrics
from mucg_plugin.utils.errors import MUCGError, get_error_summary
from mucg_plugin.utils.file_io import check_format_version
from mucg_plugin.utils.tables import format_table

FORMAT_VERSION = 1
RESULTS_FILE = 'results.json'
# The estimate is too high for poor labels: runs with under 40% correct have reached 0.68.
_FAILING_ACCURACY, _PASSING_ACCURACY = 0.7, 0.8


def make_results(
    dataset: dict[str, Any],
    protocols: dict[str, dict[str, Any]],
    test_time_options: Sequence[str],
    **source: Any,
) -> dict[str, Any]:
    """Build the content of a results file.

    Args:
        dataset: The metadata of the test dataset.
        protocols: The result of `score_protocols`. The first is the primary protocol.
        test_time_options: Such as 'flip' and 're-ranking'.
        **source: Further entries, which identify the checkpoint or the feature file.
    """
    return {
        'format_version': FORMAT_VERSION,
        'dataset': dataset,
        **source,
        'test_time_extras': list(test_time_options),
        'headline': next(iter(protocols), None),
        'metrics': flatten_metrics(protocols),
        'protocols': protocols,
    }


def read_results(path: str | Path) -> dict[str, Any]:
    """Read a results file, or that of a work directory.

    Raises:
        MUCGError: If the file is unreadable or has a newer format.
    """
    path = Path(path) / RESULTS_FILE if Path(path).is_dir() else path
    try:
        results = json.loads(Path(path).read_bytes())
        check_format_version(results['format_version'], FORMAT_VERSION, path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise MUCGError(f'Cannot read the results in {path}: {get_error_summary(error)}') from error
    return results


def format_mean_std(mean: float, std: float | None) -> str:
    """Format a mean with its standard deviation, if it has one."""
    return f'{mean:.2f}' if std is None else f'{mean:.2f} ± {std:.2f}'


def build_results_table(results: dict[str, Any]) -> list[list[str]]:
    """Return a header row, and a row for each protocol."""
    rows = [['protocol', 'query', 'valid', 'gallery', 'trials', *METRICS]]
    for name, protocol in results['protocols'].items():
        query, gallery = protocol['query'], protocol['gallery']
        rows.append(
            [
                f'{name} (primary)' if name == results['headline'] else name,
                f'{query["size"]} {query["modality"]}',
                str(protocol['valid_queries']),
                f'{gallery["size"]} {gallery["modality"]}',
                str(protocol['trials']),
                *(format_mean_std(protocol['mean'][m], protocol['std'].get(m)) for m in METRICS),
            ]
        )
    return rows


def is_selected_on_test_identities(results: dict[str, Any]) -> bool:
    """Return whether the metrics that selected the epoch or stopped training used test images."""
    return results.get('epoch_selection', {}).get('uses_test_identities', False)


def _describe_epoch(results: dict[str, Any]) -> str:
    epoch = results['epoch']
    match results.get('epoch_selection'):
        case {'metric': metric, 'score': score, **selection}:
            count = selection.get('trained_epochs')
            scope = f'of {count} epochs' if count else 'when the checkpoint was saved'
            return f'Epoch {epoch}: the best validation {metric} ({score:.2f}) {scope}.'
        case {'method': 'early_stopping'}:
            return f'Epoch {epoch}: the last one before early stopping.'
        case {'method': 'last_epoch'}:
            return f'Epoch {epoch}: the last one.'
        case {'method': 'checkpoint'}:
            return f'Epoch {epoch}: that of the given checkpoint.'
        case _:
            return f'Epoch {epoch}.'


def build_results_notes(results: dict[str, Any]) -> list[str]:
    """Return sentences that state the conditions under which the scores were measured."""
    notes = [_describe_epoch(results)] if 'epoch' in results else []
    if not results['protocols']:
        return [*notes, 'The dataset has no test split, so nothing was scored.']
    if is_selected_on_test_identities(results):
        notes.append('WARNING: validation used test identities, so the scores are inflated.')
    notes += [f'Test-time options: {", ".join(results["test_time_extras"]) or "none"}.']
    if results['dataset'].get('camera_filter'):
        notes.append("Camera filter: matches from a query's own camera are ignored.")
    if 'infrared_labels_used' in results:
        notes.append(f'Infrared labels used in training: {results["infrared_labels_used"]}.')
    return notes


def build_label_verdict(results: dict[str, Any]) -> str | None:
    """Return one line on `estimated_label_accuracy`, or None if the results have none."""
    if (accuracy := results.get('estimated_label_accuracy')) is None:
        return None
    estimate = f'an estimated {accuracy:.0%} of the pseudo-labels are correct'
    if accuracy >= _PASSING_ACCURACY:
        return f'Labels: PASS, {estimate}.'
    if accuracy >= _FAILING_ACCURACY:
        return f'Labels: UNCERTAIN, {estimate}. Measure it with `mucg audit`.'
    return f'Labels: FAIL, {estimate}. Do not deploy the model before `mucg audit` measures it.'


def format_results(results: dict[str, Any]) -> str:
    """Format the table and the notes for a terminal."""
    table = [format_table(build_results_table(results))] if results['protocols'] else []
    lines = [*table, ' '.join(build_results_notes(results)), build_label_verdict(results)]
    return '\n'.join(filter(None, lines))
