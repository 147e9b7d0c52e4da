"""`mucg plot`. Each function takes the arguments of `FigureOptions` as `figure_options`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.nn import functional as F

from mucg_plugin.apis.data import load_test_features
from mucg_plugin.evaluation.results import read_results
from mucg_plugin.structures.image_record import get_modality_indices
from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.knn import search_knn
from mucg_plugin.utils.output_guard import Output, check_outputs
from mucg_plugin.visualization import figures
from mucg_plugin.visualization.display_names import get_score_name
from mucg_plugin.visualization.history import Curve, read_history
from mucg_plugin.visualization.image_grid import GRID_FORMATS, Thumbnail, save_image_grid
from mucg_plugin.visualization.run_groups import group_runs

_DEFAULT_QUERY_COUNT, _MATCH_COUNT = 6, 10
type Options = dict[str, Any] | None


def plot_distances(
    config: str,
    features: str,
    out: str,
    data_root: str | None = None,
    cfg_options: Options = None,
    **figure_options: Any,
) -> None:
    """Plot histograms of intra- and inter-identity distances from a feature file."""
    output, options = _check_plot_output(out, figure_options, [config, features])
    dataset, feature_matrix, _ = load_test_features(config, features, data_root, cfg_options)
    figures.save_figure(
        figures.build_distance_figure(F.normalize(feature_matrix), dataset.index.test),
        output,
        options,
    )


def plot_tsne(
    config: str,
    features: str,
    out: str,
    data_root: str | None = None,
    cfg_options: Options = None,
    **figure_options: Any,
) -> None:
    """Plot a t-SNE embedding of a feature file."""
    output, options = _check_plot_output(out, figure_options, [config, features])
    dataset, feature_matrix, _ = load_test_features(config, features, data_root, cfg_options)
    figures.save_figure(
        figures.build_tsne_figure(F.normalize(feature_matrix), dataset.index.test), output, options
    )


def plot_matches(
    config: str,
    features: str,
    out: str,
    query: Sequence[str] | None = None,
    data_root: str | None = None,
    cfg_options: Options = None,
    **figure_options: Any,
) -> None:
    """Plot each query's nearest test images of the other modality, with correct ones in green."""
    output, options = _check_plot_output(out, figure_options, [config, features], GRID_FORMATS)
    dataset, feature_matrix, _ = load_test_features(config, features, data_root, cfg_options)
    records, feature_matrix = dataset.index.test, F.normalize(feature_matrix)
    path_to_index = {record.path: index for index, record in enumerate(records)}
    if unknown_paths := [path for path in query or () if path not in path_to_index]:
        raise MUCGError(
            f'--query={unknown_paths[0]} is not a test image path like {records[0].path}.'
        )
    if query:
        query_indices = [path_to_index[path] for path in query]
    else:
        shuffled = np.random.default_rng(0).permutation(
            get_modality_indices(records, infrared=True)
        )
        query_indices = shuffled[:_DEFAULT_QUERY_COUNT].tolist()
    grid = []
    for query_index in query_indices:
        query_record = records[query_index]
        gallery_indices = get_modality_indices(records, infrared=not query_record.is_infrared)
        _, neighbors = search_knn(
            feature_matrix[[query_index]], feature_matrix[gallery_indices], _MATCH_COUNT
        )
        matches = [records[index] for index in gallery_indices[neighbors[0].numpy()]]
        thumbnails = [
            Thumbnail(
                dataset.root / match.path, match.identity, match.identity == query_record.identity
            )
            for match in matches
        ]
        grid.append(
            [Thumbnail(dataset.root / query_record.path, query_record.identity), *thumbnails]
        )
    save_image_grid(grid, output, options)
    print(f'Wrote {out}.')


def plot_label_accuracy(
    work_dirs: Sequence[str], out: str, curves: Sequence[Sequence[str]] = (), **figure_options: Any
) -> None:
    """Plot the pseudo-label accuracy by epoch. `group_runs` assigns the runs to curves."""
    output, options = _check_plot_output(out, figure_options)
    accuracies = {
        name: [_read_label_accuracy(work_dir) for work_dir in group]
        for name, group in group_runs(work_dirs, curves).items()
    }
    figures.save_figure(figures.build_accuracy_figure(accuracies), output, options)


def plot_cmc(
    work_dirs: Sequence[str], out: str, curves: Sequence[Sequence[str]] = (), **figure_options: Any
) -> None:
    """Plot the CMC of the primary protocol. `group_runs` assigns the runs to curves."""
    output, options = _check_plot_output(out, figure_options)
    protocols, cmcs = {}, {}
    for name, group in group_runs(work_dirs, curves).items():
        run_protocols, cmcs[name] = zip(*map(_read_primary_cmc, group), strict=True)
        if len(set(run_protocols)) > 1:
            raise MUCGError(
                f'The curve {name!r} averages different protocols: {sorted(set(run_protocols))}.'
            )
        protocols[name] = get_score_name(run_protocols[0])
    if len(titles := set(protocols.values())) == 1:
        figure = figures.build_cmc_figure(cmcs, *titles)
    else:
        figure = figures.build_cmc_figure({f'{n} ({protocols[n]})': cmcs[n] for n in cmcs})
    figures.save_figure(figure, output, options)


def _read_label_accuracy(work_dir: Path) -> Curve:
    if accuracy := read_history(work_dir).get('labels/accuracy'):
        return accuracy
    raise MUCGError(f'{work_dir} has no labels/accuracy scalar: it requires infrared ground truth.')


def _read_primary_cmc(work_dir: Path) -> tuple[str, list[float]]:
    results = read_results(work_dir)
    if not results['headline']:
        raise MUCGError(f'{work_dir} has no evaluation results.')
    return results['headline'], results['protocols'][results['headline']]['cmc']


def _check_plot_output(
    out: str,
    figure_options: dict[str, Any],
    inputs: Sequence[str] = (),
    formats: Sequence[str] = figures.FIGURE_FORMATS,
) -> tuple[Output, figures.FigureOptions]:
    output = Output(out, output_kinds.PLOT)
    check_outputs([output], inputs)
    figures.get_image_format(out, formats)
    return output, figures.FigureOptions(**figure_options)
