"""Matplotlib figure builders."""

import io
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from mucg_plugin.evaluation.protocols import ReIDLabels
from mucg_plugin.evaluation.scoring import CMC_LENGTH
from mucg_plugin.structures.image_record import MODALITIES, ImageRecord, get_modality_indices
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.limits import MAX_PIXELS
from mucg_plugin.utils.output_guard import Output, write_output
from mucg_plugin.visualization.display_names import format_option_key, get_score_name
from mucg_plugin.visualization.history import Curve
from mucg_plugin.visualization.tables import ExperimentSummary

FIGURE_FORMATS = ('png', 'pdf', 'svg')
_HISTOGRAM_BINS, _HISTOGRAM_IMAGES = 200, 4000
_TSNE_IDENTITIES, _TSNE_IMAGES_PER_MODALITY = 20, 20
_DEFAULT_SIZE, _MIN_INCHES, _MAX_INCHES, _MIN_DPI = (6, 4), 1.5, 50, 30
_MARKERS = 'os^Dv<>P'  # they distinguish curves in a grayscale print


@dataclass(frozen=True)
class FigureOptions:
    """The size and resolution of a figure file. The font size does not depend on them.

    Attributes:
        size: The width and height in inches, or None for the figure's default.
        dpi: The pixels per inch of raster content.

    Raises:
        MUCGError: If a value is out of range.
    """

    size: Sequence[float] | None = None
    dpi: int = 300

    def __post_init__(self) -> None:
        width, height = self.size or _DEFAULT_SIZE
        if not all(_MIN_INCHES <= length <= _MAX_INCHES for length in (width, height)):
            raise MUCGError(
                f'--size must be {_MIN_INCHES} to {_MAX_INCHES} inches, not {width:g} {height:g}.'
            )
        max_dpi = math.isqrt(int(MAX_PIXELS / (width * height)))
        if not _MIN_DPI <= self.dpi <= max_dpi:
            raise MUCGError(f'--dpi must be {_MIN_DPI} to {max_dpi} at this size, not {self.dpi}.')


def save_figure(figure: Figure, output: Output, options: FigureOptions) -> None:
    """Write `figure` atomically to a .png, .pdf or .svg file."""
    if options.size:
        figure.set_size_inches(options.size[0], options.size[1])
    file_format = get_image_format(output.path, FIGURE_FORMATS)
    write_output(output, render_figure(figure, file_format, options.dpi))
    print(f'Wrote {output.path}.')


def get_image_format(path: str | Path, formats: Sequence[str]) -> str:
    """Return the extension of `path`. Raise `MUCGError` if it is not in `formats`."""
    if (suffix := Path(path).suffix[1:].lower()) not in formats:
        raise MUCGError(f'The output path {path} must end in .{", .".join(formats)}.')
    return suffix


def render_figure(figure: Figure, file_format: str, dpi: int = 130) -> bytes:
    """Encode `figure` in `file_format`."""
    buffer = io.BytesIO()
    with rc_context({'pdf.fonttype': 42}):  # TrueType: publishers reject the default, Type 3
        figure.savefig(buffer, format=file_format, dpi=dpi)
    return buffer.getvalue()


def build_distance_figure(features: Tensor, records: Sequence[ImageRecord]) -> Figure:
    """Build Figure 5 from L2-normalized (records, channels) `features`.

    It samples at most 4,000 images per modality.
    """
    labels = torch.from_numpy(ReIDLabels.from_records(records).identity)
    visible, infrared = (
        _sample_randomly(get_modality_indices(records, is_infrared), _HISTOGRAM_IMAGES)
        for is_infrared in (False, True)
    )
    distance = 1 - features[infrared] @ features[visible].T
    is_same_identity = labels[infrared, None] == labels[visible]
    figure, axes = _create_figure('Cosine distance, infrared to visible', 'Density')
    edges, means = np.linspace(0, 2, _HISTOGRAM_BINS + 1), []
    for mask, name, color in (
        (is_same_identity, 'Same identity', 'C1'),
        (~is_same_identity, 'Different identities', 'C0'),
    ):
        values = distance[mask]
        counts = values.clamp(0, 2).histc(_HISTOGRAM_BINS, 0, 2)
        axes.stairs(
            counts / counts.sum() / edges[1], edges, fill=True, alpha=0.6, color=color, label=name
        )
        means.append(float(values.mean()))
        axes.axvline(means[-1], ymax=2 / 3, color=color, linestyle='--')
    axes.set_xlim(float(distance.min()) - 0.02, float(distance.max()) + 0.02)
    axes.set_ymargin(0.5)  # the top third is for the legend
    _add_legend(axes, axes.patches, title=f'The means differ by {means[1] - means[0]:.3f}')
    return figure


def build_tsne_figure(features: Tensor, records: Sequence[ImageRecord]) -> Figure:
    """Build Figure 7 from (records, channels) `features`.

    It samples at most 20 identities, and 20 images per identity and modality.
    """
    from sklearn.manifold import TSNE

    labels = ReIDLabels.from_records(records).identity
    infrared = np.array([record.is_infrared for record in records])
    groups = [
        (
            color_index,
            modality,
            _sample_randomly(
                np.flatnonzero((labels == label) & (infrared == modality)),
                _TSNE_IMAGES_PER_MODALITY,
            ),
        )
        for color_index, label in enumerate(_sample_randomly(np.unique(labels), _TSNE_IDENTITIES))
        for modality in (0, 1)
    ]
    indices = np.concatenate([members for _, _, members in groups])
    points = np.zeros((len(records), 2))
    tsne = TSNE(perplexity=min(30, len(indices) - 1), random_state=0)
    points[indices] = tsne.fit_transform(features[indices].numpy())
    figure, axes = _create_figure('', '')
    for color_index, modality, members in groups:
        axes.scatter(
            points[members, 0],
            points[members, 1],
            s=16,
            edgecolors='white',
            linewidths=0.3,
            marker='o^'[modality],
            color=colormaps['tab20'](color_index),
        )
    legend_handles = [Line2D([], [], color='gray', marker=marker, linestyle='') for marker in 'o^']
    figure.legend(
        legend_handles,
        [modality.capitalize() for modality in MODALITIES],
        loc='outside lower center',
        ncols=2,
        frameon=False,
        fontsize='small',
        title='One color per identity',
        title_fontsize='small',
    )
    axes.set_axis_off()
    return figure


def build_accuracy_figure(curves: Mapping[str, Sequence[Curve]]) -> Figure:
    """Build Figure 6 from the runs of each curve: their accuracy, in [0, 1], by epoch."""
    percent = {
        name: [{epoch: 100 * value for epoch, value in run.items()} for run in runs]
        for name, runs in curves.items()
    }
    figure, axes = _create_figure('Epoch', 'Pseudo-label accuracy (%)')
    _plot_mean_curves(axes, percent)
    axes.xaxis.set_major_locator(MaxNLocator('auto', steps=[1, 2, 5, 10], integer=True))
    return figure


def build_cmc_figure(
    curves: Mapping[str, Sequence[Sequence[float]]], title: str | None = None
) -> Figure:
    """Plot the CMC of the runs of each curve, given in percent from rank 1."""
    by_rank = {name: [dict(enumerate(run, 1)) for run in runs] for name, runs in curves.items()}
    figure, axes = _create_figure('Rank', 'Matching rate (%)')
    _plot_mean_curves(axes, by_rank, title)
    axes.set_xticks([1, *range(5, CMC_LENGTH + 1, 5)])
    return figure


def build_sweep_figure(summaries: Sequence[ExperimentSummary]) -> Figure:
    """Build Figure 4 from experiments that differ in one option."""
    figure, axes = _create_figure(format_option_key(next(iter(summaries[0].options))), 'Score (%)')
    summaries = [summary for summary in summaries if summary.metrics]
    values = [str(next(iter(summary.options.values()))) for summary in summaries]
    axes.set_xticks(range(len(summaries)), values, parse_math=False)
    if not summaries:
        return figure
    protocol = summaries[0].results[0]['headline']
    for metric, marker in zip(('rank1', 'mAP'), _MARKERS, strict=False):
        scores = [summary.compute_mean_std(f'{protocol}/{metric}') for summary in summaries]
        axes.errorbar(
            range(len(summaries)),
            [mean for mean, _ in scores],
            [std or 0 for _, std in scores],
            marker=marker,
            markersize=4,
            capsize=3,
            label=get_score_name(metric),
        )
    _add_legend(axes, axes.containers, get_score_name(protocol))
    return figure


def build_panels_figure(curves: Mapping[str, Curve], xlabel: str) -> Figure:
    """Plot each curve in its own subplot, four per row."""
    row_count = math.ceil(len(curves) / 4)
    figure = Figure((11, 2.1 * row_count), layout='constrained')
    for number, (name, curve) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(row_count, 4, number, xlabel=xlabel)
        axes.plot(list(curve), list(curve.values()), marker='.' if len(curve) < 50 else '')
        axes.set_title(name, fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.spines[['top', 'right']].set_visible(False)
    return figure


def _plot_mean_curves(
    axes: Axes, curves: Mapping[str, Sequence[Curve]], title: str | None = None
) -> None:
    """Plot each mean where all its runs have a value, with a band of one standard deviation."""
    for (name, runs), marker in zip(curves.items(), itertools.cycle(_MARKERS)):
        steps = [step for step in runs[0] if all(step in run for run in runs)]
        values = np.array([[run[step] for step in steps] for run in runs])
        mean, interval = values.mean(0), math.ceil(len(steps) / 20) or 1
        (line,) = axes.plot(
            steps, mean, marker=marker, markersize=3, markevery=interval, label=name
        )
        if len(runs) > 1:
            std = values.std(0, ddof=1)
            lower, upper = np.clip([mean - std, mean + std], 0, 100)
            axes.fill_between(steps, lower, upper, color=line.get_color(), alpha=0.2, linewidth=0)
    _add_legend(axes, axes.lines, title)
    axes.grid(alpha=0.3)


def _add_legend(axes: Axes, handles: Sequence[Any], title: str | None) -> None:
    labels = [handle.get_label() for handle in handles]
    legend = axes.legend(
        handles, labels, title=title, frameon=False, fontsize='small', title_fontsize='small'
    )
    for text in (legend.get_title(), *legend.get_texts()):
        text.set_parse_math(False)


def _create_figure(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure(_DEFAULT_SIZE, layout='constrained')
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel)
    axes.spines[['top', 'right']].set_visible(False)
    return figure, axes


def _sample_randomly(values: np.ndarray, count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(values)[:count]
