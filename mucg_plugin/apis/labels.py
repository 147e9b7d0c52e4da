"""`mucg export-labels` and `mucg suggest`."""

import math
import tempfile
from pathlib import Path
from typing import Any

from mmengine.hooks import EMAHook

from mucg_plugin.apis.config import build_dataset, load_config
from mucg_plugin.apis.run_outputs import list_config_inputs
from mucg_plugin.apis.runs import build_runner
from mucg_plugin.checkpoint.feature_settings import apply_feature_settings
from mucg_plugin.checkpoint.io import read_checkpoint
from mucg_plugin.checkpoint.schema import get_checkpoint_metadata
from mucg_plugin.datasets.annotations import COLUMNS
from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.datasets.identities import UNKNOWN_IDENTITY
from mucg_plugin.hooks.checkpoint_loading_hook import restore_pseudo_labels
from mucg_plugin.hooks.infrared_inference_hook import update_pseudo_labels
from mucg_plugin.hooks.utils import (
    get_pseudo_label_states,
    get_train_dataset,
)
from mucg_plugin.labeling.selection import select_for_annotation
from mucg_plugin.structures.pseudo_labels import NO_LABEL, InfraredPredictions, PseudoLabels
from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.file_io import encode_csv
from mucg_plugin.utils.limits import check_limit
from mucg_plugin.utils.output_guard import Output, check_outputs, write_output
from mucg_plugin.visualization.marking_page import MAX_PAGE_IMAGES, PageItem, write_marking_page

_CANDIDATE_COUNT = 5


def export_labels(
    config: str,
    checkpoint: str,
    out: str,
    data_root: str | None = None,
    cfg_options: dict[str, Any] | None = None,
) -> None:
    """Write the pseudo-label of each infrared training image to the CSV file `out`.

    An image without a label has an empty identity.

    Raises:
        MUCGError: If `out` is not a .csv file, or would replace an input or another file.
    """
    output = Output(out, output_kinds.PSEUDO_LABELS)
    check_label_outputs([output], config, checkpoint, cfg_options)
    dataset, state, _ = predict_pseudo_labels(config, checkpoint, data_root, cfg_options)
    entries = zip(
        dataset.infrared_records, state.labels.tolist(), state.confidence.tolist(), strict=True
    )
    rows = [
        (
            record.path,
            'infrared',
            'train',
            '' if label == NO_LABEL else dataset.identities[label],
            round(confidence, 4),
            'given' if record.identity else 'model-labelled',
        )
        for record, label, confidence in entries
    ]
    write_output(output, encode_csv([(*COLUMNS, 'confidence', 'source'), *rows]))
    print(f'Wrote the pseudo-labels of {len(rows):,} infrared images to {out}.')


def suggest_annotations(
    config: str,
    checkpoint: str,
    out: str,
    fraction: float = 0.05,
    data_root: str | None = None,
    cfg_options: dict[str, Any] | None = None,
) -> None:
    """Select `fraction` of the infrared training images for annotation.

    Writes them to the CSV file `out`, and to an HTML page next to it, which shows their candidate
    identities and saves the user's answers in the same format.

    Raises:
        MUCGError: If `fraction` is not in (0, 1], `out` is not a .csv file, an output would
            replace an input or another file, or the number of images is 0 or above the limit.
    """
    if not 0 < fraction <= 1:
        raise MUCGError(f'--share must be in (0, 1], not {fraction}.')
    csv_output = Output(out, output_kinds.SUGGESTIONS)
    page_path = Path(out).parent / f'{Path(out).stem}.html'
    page_output = Output(page_path, output_kinds.SUGGESTIONS_PAGE)
    check_label_outputs([csv_output, page_output], config, checkpoint, cfg_options)
    dataset = build_dataset(load_config(config, cfg_options, data_root=data_root), 'train')
    count = math.ceil(fraction * len(dataset.infrared_records))
    check_limit(count, MAX_PAGE_IMAGES, f'images for one page (--share {fraction})')
    dataset, state, predictions = predict_pseudo_labels(config, checkpoint, data_root, cfg_options)
    items = []
    for index in select_for_annotation(state, predictions, count):
        path = dataset.infrared_records[index].path
        labels = predictions.logits[index].argsort(descending=True)[:_CANDIDATE_COUNT].tolist()
        candidates = [dataset.identities[label] for label in labels]
        items.append(PageItem(path, candidates, (path, 'infrared', 'train')))
    if not items:
        raise MUCGError('No image to suggest: infrared_labels annotates all infrared images.')
    rows = [(*item.cells, '', ' | '.join(item.identities)) for item in items]
    annotated_rows = [
        (record.path, 'infrared', 'train', record.identity)
        for record in dataset.infrared_records
        if record.identity
    ]
    header = (*COLUMNS, 'model-labelled guesses')
    write_output(csv_output, encode_csv([header, *rows, *annotated_rows]))
    write_marking_page(
        page_output,
        'suggestions.html',
        dataset,
        items,
        marks=(*dataset.identities, UNKNOWN_IDENTITY, ''),
        reference_count=3,
        csv_name=Path(out).name,
        header=COLUMNS,
        trailing_rows=annotated_rows,
        title=f'Identities for {Path(out).name}',
    )
    print(f'Identify {len(items):,} images: open {page_path} in a browser, or fill in {out}.')


def check_label_outputs(
    outputs: list[Output], config: str, checkpoint: str, cfg_options: dict[str, Any] | None
) -> None:
    """Apply `check_outputs`, and check the suffix of the first output, which `--out` names."""
    path, kind = outputs[0]
    if Path(path).suffix.lower() != f'.{kind.file_format}':
        raise MUCGError(f'--out must name a .{kind.file_format} file, not {path}.')
    check_outputs(outputs, [checkpoint, *list_config_inputs(load_config(config, cfg_options))])


def predict_pseudo_labels(
    config: str,
    checkpoint: str,
    data_root: str | None,
    cfg_options: dict[str, Any] | None,
) -> tuple[VIReIDDataset, PseudoLabels, InfraredPredictions]:
    """Run the config's labeling hooks once with the checkpoint's weights."""
    content = read_checkpoint(checkpoint)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        keys = {'data_root': data_root, 'work_dir': temporary_directory, 'load_from': checkpoint}
        cfg = load_config(config, cfg_options, **keys, resume=False, log_level='WARNING')
        apply_feature_settings(cfg, content, checkpoint, 'train', cfg_options)
        runner = build_runner(cfg)
        # EMAHook can load only in a run. The checkpoint's state_dict has the averaged weights.
        runner.hooks[:] = [hook for hook in runner.hooks if not isinstance(hook, EMAHook)]
        restore_pseudo_labels(runner, get_checkpoint_metadata(content))
        runner.load_or_resume()
        update_pseudo_labels(runner)
    state = get_pseudo_label_states(runner)[0]
    assert state.predictions is not None
    state.predictions.move_to('cpu')
    return get_train_dataset(runner), state, state.predictions
