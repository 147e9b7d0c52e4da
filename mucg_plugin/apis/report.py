"""`mucg report`: a self-contained HTML report of one run."""

from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from mucg_plugin.checkpoint.io import list_checkpoints, read_checkpoint
from mucg_plugin.checkpoint.schema import (
    CheckpointMetadata,
    decode_image_list,
    get_checkpoint_metadata,
)
from mucg_plugin.evaluation.results import (
    RESULTS_FILE,
    build_label_verdict,
    build_results_notes,
    build_results_table,
    read_results,
)
from mucg_plugin.structures.pseudo_labels import NO_LABEL
from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.output_guard import Output, check_outputs
from mucg_plugin.visualization import figures
from mucg_plugin.visualization.history import Curve, read_history
from mucg_plugin.visualization.html_pages import write_page
from mucg_plugin.visualization.image_grid import Thumbnail

_IDENTITY_COUNT, _IMAGES_PER_IDENTITY, _LOW_CONFIDENCE_COUNT = 12, 12, 26


def write_report(work_dir: str, data_root: str | None = None, out: str | None = None) -> None:
    """Write an HTML report of the finished or unfinished run in `work_dir`.

    Raises:
        MUCGError: If the run has no checkpoint or log, its dataset directory does not exist, or
            `out` would replace another file.
    """
    checkpoint_paths = list_checkpoints(work_dir)
    if not checkpoint_paths:
        raise MUCGError(f'{work_dir} contains no checkpoint.')
    output = Output(out or Path(work_dir, 'report.html'), output_kinds.REPORT)
    check_outputs([output], [*checkpoint_paths, Path(work_dir, RESULTS_FILE)])
    checkpoint, history = read_checkpoint(checkpoint_paths[-1]), read_history(work_dir)
    metadata = get_checkpoint_metadata(checkpoint)
    root = Path(data_root or metadata['trained_on'][-1]['root'])
    if not root.is_dir():
        raise MUCGError(f'The dataset directory {root} does not exist; pass --data-root.')
    results = read_results(work_dir) if Path(work_dir, RESULTS_FILE).exists() else None
    loss_curves = {
        name: values
        for name, values in history.items()
        if name.startswith('loss') or '.loss' in name
    }
    label_statistics = {
        name.removeprefix('labels/'): values
        for name, values in history.items()
        if name.startswith('labels/')
    }
    protocols = results['protocols'] if results else {}
    write_page(
        output,
        'report.html',
        title=Path(work_dir).resolve().name,
        verdict=results and build_label_verdict(results),
        epoch=checkpoint['meta']['epoch'],
        root=root,
        table=build_results_table(results) if results and protocols else [],
        notes=build_results_notes(results) if results else ['The run has not finished.'],
        cmc=protocols
        and figures.build_cmc_figure({name: [run['cmc']] for name, run in protocols.items()}),
        validation=_build_validation_figure(history, results),
        losses=loss_curves and figures.build_panels_figure(loss_curves, 'step'),
        label_statistics=label_statistics
        and figures.build_panels_figure(label_statistics, 'epoch'),
        **(_build_thumbnail_sections(metadata, root) if label_statistics else {}),
    )
    print(f'Wrote {output.path}.')


def _build_validation_figure(
    history: dict[str, Curve], results: dict[str, Any] | None
) -> Figure | None:
    """Plot rank-1, mAP and the metric of `save_best` by epoch, with a line at the scored epoch."""
    selected_metric = (results or {}).get('epoch_selection', {}).get('metric')
    curves = {
        name: curve
        for name, curve in history.items()
        if name.endswith(('/rank1', '/mAP')) or name == selected_metric
    }
    if not curves:
        return None
    figure = figures.build_panels_figure(curves, 'epoch')
    if results:
        for axes in figure.axes:
            axes.axvline(results['epoch'], color='gray', linestyle='--')
    return figure


def _build_thumbnail_sections(metadata: CheckpointMetadata, root: Path) -> dict[str, Any]:
    identities, state = metadata['trained_on'][-1]['people'], metadata['pseudo_labels'][0]
    images = decode_image_list(metadata['images'])
    reference_paths = {
        image.identity: root / image.path for image in images if not image.is_infrared
    }
    infrared_paths = [root / image.path for image in images if image.is_infrared]
    labels, confidence = state['labels'], state['confidence']
    sections = []
    for label in _sample_evenly(torch.arange(len(identities)), _IDENTITY_COUNT):
        members = (labels == label).nonzero()[:, 0]
        sampled_indices = _sample_evenly(
            members[confidence[members].argsort(descending=True)], _IMAGES_PER_IDENTITY
        )
        thumbnails = [
            Thumbnail(infrared_paths[index], f'{confidence[index]:.2f}')
            for index in sampled_indices
        ]
        heading = f'{identities[label]}: {len(members)} infrared images'
        sections.append(
            (heading, [Thumbnail(reference_paths[identities[label]], 'visible'), *thumbnails])
        )
    label_names = {NO_LABEL: 'unlabeled', **dict(enumerate(identities))}
    low_confidence_thumbnails = [
        Thumbnail(
            infrared_paths[index], f'{confidence[index]:.2f} {label_names[int(labels[index])]}'
        )
        for index in confidence.argsort(stable=True)[:_LOW_CONFIDENCE_COUNT].tolist()
    ]
    return {'sections': sections, 'low_confidence_thumbnails': low_confidence_thumbnails}


def _sample_evenly(items: torch.Tensor, count: int) -> list[int]:
    """Return at most `count` evenly spaced items, from the first to the last."""
    return items[torch.linspace(0, len(items) - 1, min(count, len(items))).round().long()].tolist()
