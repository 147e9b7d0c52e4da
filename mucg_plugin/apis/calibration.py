"""`mucg calibrate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mucg_plugin.apis.config import build_dataset, load_config
from mucg_plugin.apis.inferencer import VIReIDInferencer
from mucg_plugin.checkpoint.schema import TrainingMetadata
from mucg_plugin.datasets.annotations import read_rows
from mucg_plugin.datasets.identities import normalize_identity
from mucg_plugin.datasets.identity_overlap import check_identity_overlap
from mucg_plugin.datasets.image_io import inspect_image
from mucg_plugin.datasets.index import normalize_path, resolve_unicode_path
from mucg_plugin.gallery.open_set import OpenSetScores, average_windows, compute_open_set_scores
from mucg_plugin.gallery.storage import GalleryFile
from mucg_plugin.structures.image_record import MODALITIES, is_infrared
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.tables import format_table

_PAIR_COLUMNS = (*MODALITIES, 'identity')
_REPORTED_RATES = (0.01, 0.1)

# For each modality, the identity of each image path.
type _LabeledImages = dict[str, dict[str, str]]


def calibrate_gallery(
    checkpoint: str,
    gallery: str,
    false_accept_rate: float = 0.01,
    tracklet_size: int = 1,
    pairs: str | None = None,
    config: str = 'mucg_custom',
    data_root: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> None:
    """Store the threshold for `false_accept_rate` in the gallery file, and print the error rates.

    The labeled images are those of the CSV file `pairs`, or else the config's validation split.
    A `tracklet_size` above 1 adds a threshold for queries of at least that many images.

    Raises:
        MUCGError: If an input is invalid, or the labeled images are too few or were trained on.
    """
    if not 0 < false_accept_rate < 1:
        raise MUCGError(f'--far must be between 0 and 1, as in 0.01, not {false_accept_rate}.')
    if pairs and data_root:
        raise MUCGError(f'Pass either --pairs {pairs} or --data-root {data_root}, not both.')
    inferencer = VIReIDInferencer(checkpoint)
    loaded_gallery, trained_on = inferencer.load_gallery(gallery), inferencer.encoder.trained_on
    if pairs:
        images = _read_pairs(Path(pairs), trained_on)
    else:
        images = _read_validation_split(config, data_root, cfg_options, trained_on)
    modality = loaded_gallery.modality
    query_modality = MODALITIES[not is_infrared(modality)]
    queries, references = images[query_modality], images[modality]
    if not set(queries.values()) & set(references.values()):
        raise MUCGError(f'No identity of {pairs or "the val split"} has both modalities.')
    features, identities = inferencer(list(queries), query_modality).numpy(), [*queries.values()]
    enrolled = inferencer(list(references), modality).numpy(), [*references.values()]
    scores = compute_open_set_scores(loaded_gallery, features, identities, *enrolled)
    calibration = scores.calibrate_threshold(false_accept_rate)
    print(
        f'{len(queries):,} {query_modality} images of {len(set(identities)):,} identities, in a '
        f'gallery of {len(loaded_gallery.entries):,} images:\n'
        f'{_format_rates(scores, false_accept_rate)}'
    )
    if tracklet_size > 1:
        tracklets = average_windows(features, identities, tracklet_size)
        scores = compute_open_set_scores(loaded_gallery, tracklets, identities, *enrolled)
        threshold = scores.compute_threshold(false_accept_rate)
        calibration = calibration._replace(
            tracklet_size=tracklet_size, tracklet_threshold=threshold
        )
        print(f'Tracklets of {tracklet_size} images:\n{_format_rates(scores, false_accept_rate)}')
    GalleryFile(gallery, inferencer.encoder.fingerprint).write_calibration(calibration)
    print(f'Calibrated {gallery} for a false-accept rate of {100 * false_accept_rate:g}%.')


def _format_rates(scores: OpenSetScores, false_accept_rate: float) -> str:
    rows = [['false-accept rate', '95% interval', 'threshold', 'detection and identification rate']]
    for rate in sorted({*_REPORTED_RATES, false_accept_rate}):
        cells = ['', 'too few queries', '']
        if scores.compute_threshold(rate) is not None:
            threshold, _, (low, high), *_ = scores.calibrate_threshold(rate)
            identification_rate = scores.compute_identification_rate(threshold)
            cells = [f'{low:.2%} to {high:.2%}', f'{threshold:.4f}', f'{identification_rate:.1%}']
        rows.append([f'{100 * rate:g}%', *cells])
    return format_table(rows)


def _read_validation_split(
    config: str,
    data_root: str | None,
    cfg_options: Mapping[str, Any] | None,
    trained_on: Sequence[TrainingMetadata],
) -> _LabeledImages:
    dataset = build_dataset(load_config(config, cfg_options, data_root=data_root), 'val')
    if not dataset.records:
        raise MUCGError(f'{dataset.root} has no val split. Add one, or pass --pairs.')
    dataset.validate()
    check_identity_overlap(trained_on, dataset)
    images: _LabeledImages = {modality: {} for modality in MODALITIES}
    for record in dataset.records:
        images[MODALITIES[record.is_infrared]][str(dataset.root / record.path)] = record.identity
    return images


def _read_pairs(path: Path, trained_on: Sequence[TrainingMetadata]) -> _LabeledImages:
    errors: list[str] = []
    rows = list(read_rows(path, _PAIR_COLUMNS, errors))
    if errors:
        raise MUCGError(f'{errors[0]}.')
    training_digests = {digest for training in trained_on for digest in training['digests']}
    images: _LabeledImages = {modality: {} for modality in MODALITIES}
    for location, (*names, identity) in rows:
        if not (all(names) and (identity := normalize_identity(identity))):
            raise MUCGError(f'{location}: one of {", ".join(_PAIR_COLUMNS)} is empty.')
        for modality, name in zip(MODALITIES, names, strict=True):
            image_path = str(path.parent / resolve_unicode_path(path.parent, normalize_path(name)))
            if image_path not in images[modality]:
                digest, _, error = inspect_image(image_path)
                if digest in training_digests:
                    error = 'the model was trained on this image, which would bias the threshold'
                if error:
                    raise MUCGError(f'{location}: {name}: {error}.')
            if (other := images[modality].setdefault(image_path, identity)) != identity:
                raise MUCGError(f'{location}: {name} has identities {other!r} and {identity!r}.')
    return images
