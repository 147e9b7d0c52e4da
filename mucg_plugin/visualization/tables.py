"""Mean and standard deviation over runs, as Markdown, CSV and LaTeX tables."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mucg_plugin.evaluation.reranking import RERANKING_NAMES
from mucg_plugin.evaluation.results import is_selected_on_test_identities
from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.file_io import write_csv
from mucg_plugin.utils.output_guard import Output, check_outputs, write_output
from mucg_plugin.visualization.display_names import get_score_name
from mucg_plugin.visualization.table_markup import (
    Cell,
    Column,
    format_latex,
    format_markdown,
    format_text,
)

_RERANKING_HEADINGS: dict[bool | str, str] = {
    False: 'No re-ranking',
    True: 'k-reciprocal',
    'cross-modality': 'Cross-modality',
}


class ExperimentSummary(NamedTuple):
    """The results and failures of the runs of one experiment."""

    label: str
    options: Mapping[str, Any]
    reported_metrics: Mapping[str, float]
    results: list[dict[str, Any]]  # of the runs that finished
    failures: list[str]
    display_name: str = ''  # replaces the label, except in the CSV file

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that every finished run has."""
        names = self.results[0]['metrics'] if self.results else ()
        return [name for name in names if all(name in run['metrics'] for run in self.results)]

    def compute_mean_std(self, metric: str) -> tuple[float, float | None]:
        """Return the mean and the sample standard deviation, which is None for a single run."""
        values = [run['metrics'][metric] for run in self.results]
        return statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None

    @property
    def conditions(self) -> set[str]:
        """What the scores depend on besides the method, such as test-time options."""
        conditions = {option for run in self.results for option in run['test_time_extras']}
        conditions |= {'infrared labels' for run in self.results if run['infrared_labels_used']}
        if any(map(is_selected_on_test_identities, self.results)):
            conditions.add('selection on test identities')
        return conditions

    @property
    def annotated_name(self) -> str:
        """The display name, followed by any conditions."""
        return self.append_conditions(self.display_name or self.label)

    def append_conditions(self, name: str) -> str:
        """Return `name`, followed by any conditions."""
        return f'{name} (with {", ".join(sorted(self.conditions))})' if self.conditions else name


def format_reranked_metric(metric: str, rerank: bool | str) -> str:
    """Return the name under which a run's results have `metric` after the re-ranking `rerank`."""
    return f'{metric} ({RERANKING_NAMES[rerank]})' if rerank else metric


def list_table_outputs(stem: Path) -> list[Output]:
    """Return the Markdown, LaTeX and CSV files that `write_tables` writes."""
    suffixes = ('.md', '.tex', '.csv')
    return [Output(stem.with_suffix(suffix), output_kinds.SWEEP_TABLE) for suffix in suffixes]


def write_tables(summaries: Sequence[ExperimentSummary], stem: Path) -> None:
    """Write `stem`.csv, `stem`.md and `stem`.tex, and print the table.

    The CSV file has every metric. The others have the paper's metrics, or else rank-1 and mAP.
    """
    names = Column(('Method',), [Cell(summary.annotated_name) for summary in summaries])
    run_counts = Column(
        ('Runs',),
        [Cell(f'{len(s.results)} of {len(s.results) + len(s.failures)}') for s in summaries],
    )
    scores = _build_score_columns(summaries)
    columns = [names, run_counts, *scores]
    has_failures = any(summary.failures for summary in summaries)
    markdown_output, latex_output, csv_output = outputs = list_table_outputs(stem)
    check_outputs(outputs)
    write_output(markdown_output, format_markdown(columns) + '\n')
    write_output(latex_output, format_latex(columns if has_failures else [names, *scores]) + '\n')
    csv_rows = [
        (
            summary.append_conditions(summary.label),
            metric,
            *summary.compute_mean_std(metric),
            len(summary.results),
            len(summary.failures),
            summary.reported_metrics.get(metric),
        )
        for summary in summaries
        for metric in summary.metrics
    ]
    write_csv(csv_output.path, [output_kinds.TABLE_HEADER, *csv_rows])
    print(f'\n{format_text(columns)}\nWrote {stem}.md, .csv and .tex.')


def _build_score_columns(summaries: Sequence[ExperimentSummary]) -> list[Column]:
    measured = dict.fromkeys(metric for summary in summaries for metric in summary.metrics)
    reported = dict.fromkeys(metric for summary in summaries for metric in summary.reported_metrics)
    displayed = list(reported) or [m for m in measured if m.endswith(('/rank1', '/mAP'))][:4]
    if not any(
        format_reranked_metric(metric, rerank) in measured
        for metric in displayed
        for rerank in RERANKING_NAMES
    ):
        return [
            *(Column(_get_headings(m), _build_cells(summaries, m)) for m in displayed),
            *(
                Column(
                    ('In the paper', *_get_headings(metric)),
                    [Cell(str(summary.reported_metrics.get(metric, '-'))) for summary in summaries],
                )
                for metric in reported
            ),
        ]
    # Only the primary protocol, so that the table fits the width of a page.
    protocols = dict.fromkeys(s.results[0]['headline'] for s in summaries if s.metrics)
    return [
        Column(
            (get_score_name(protocol), heading, get_score_name(metric)),
            _build_cells(summaries, name),
        )
        for protocol in protocols
        for rerank, heading in _RERANKING_HEADINGS.items()
        for metric in ('rank1', 'mAP')
        if (name := format_reranked_metric(f'{protocol}/{metric}', rerank)) in measured
    ]


def _get_headings(metric: str) -> tuple[str, ...]:
    return tuple(map(get_score_name, metric.rsplit('/', 1)))


def _build_cells(summaries: Sequence[ExperimentSummary], metric: str) -> list[Cell]:
    """Return the cells of `metric`, with the best comparable mean in bold.

    A row with a condition that another row lacks, such as infrared labels, is not comparable.
    """
    scored = {index: s for index, s in enumerate(summaries) if metric in s.metrics}
    comparable_means = {
        index: round(summary.compute_mean_std(metric)[0], 2)
        for index, summary in scored.items()
        if all(summary.conditions <= other.conditions for other in scored.values())
    }
    best = max(comparable_means.values()) if len(comparable_means) > 1 else None
    cells = [Cell('-')] * len(summaries)
    for index, summary in scored.items():
        mean, std = summary.compute_mean_std(metric)
        is_best = index in comparable_means and comparable_means[index] == best
        cells[index] = Cell(f'{mean:.2f}', '' if std is None else f'{std:.2f}', is_best)
    return cells
