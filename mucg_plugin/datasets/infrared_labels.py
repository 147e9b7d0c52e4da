"""Validates infrared training labels, and merges those of a file into the records."""

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from mucg_plugin.datasets.annotations import read_annotations
from mucg_plugin.datasets.identities import UNKNOWN_IDENTITY, get_spelling_key, is_reserved_identity
from mucg_plugin.datasets.validation import find_duplicate_paths
from mucg_plugin.structures.image_record import ImageRecord


def merge_infrared_labels(
    records: Sequence[ImageRecord], path: Path, identities: Collection[str]
) -> tuple[list[ImageRecord], list[str]]:
    """Replace each record that the annotations file labels, keeping its camera.

    Args:
        records: The infrared training records.
        path: The annotations file. Only infrared training rows with an identity are used.
        identities: The visible training identities.

    Returns:
        The merged records in the order of `records`, and one error message per invalid row.

    Raises:
        MUCGError: If `path` is unreadable or is not an annotations file.
    """
    annotations = read_annotations(path)
    stored_paths = {unicodedata.normalize('NFC', record.path): record.path for record in records}
    errors, annotated = list(annotations.errors), []
    for split, rows in annotations.splits.items():
        for row in filter(lambda row: row.identity, rows):
            stored_path = stored_paths.get(unicodedata.normalize('NFC', row.path))
            if split != 'train' or not row.is_infrared:
                if stored_path:
                    errors.append(f'{row.format_location()}: the image is infrared and in train')
            elif stored_path:
                annotated.append(row._replace(path=stored_path))
            else:
                errors.append(f'{row.format_location()}: not an infrared training image')
    errors += [*find_duplicate_paths(annotated), *find_unknown_identities(annotated, identities)]
    if not (annotated or errors):
        errors.append(
            f'infrared_labels={path} has no infrared training row with an identity; '
            'fill in its identity column'
        )
    annotated_by_path = {record.path: record for record in annotated}
    merged = [annotated_by_path.get(r.path, r)._replace(camera=r.camera) for r in records]
    return merged, errors


def find_dataset_label_errors(
    records: Sequence[ImageRecord], identities: Collection[str]
) -> Iterator[str]:
    """Like `find_unknown_identities`, but omit the other spellings that `validate_index` finds."""
    keys = set(map(get_spelling_key, identities))
    known = {
        label
        for label in {record.identity for record in records}
        if get_spelling_key(label) in keys and not is_reserved_identity(label)
    }
    return find_unknown_identities(records, known.union(identities))


def find_unknown_identities(
    records: Iterable[ImageRecord], identities: Collection[str]
) -> Iterator[str]:
    """Yield an error for each distinct label that is not in `identities` or UNKNOWN_IDENTITY."""
    seen = {'', *identities}
    for record in records:
        if record.identity not in seen and record.identity.lower() != UNKNOWN_IDENTITY:
            seen.add(record.identity)
            yield (
                f'{record.format_location()}: identity {record.identity!r} is neither a visible '
                f'training identity nor "{UNKNOWN_IDENTITY}"; check for dropped leading zeros, '
                'and leave the cell empty for an unlabeled image'
            )
