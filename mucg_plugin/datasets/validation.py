"""Dataset validation, which runs before the first training step."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from multiprocessing import current_process
from pathlib import Path
from typing import cast

import torch
from torch.utils.data import DataLoader, Dataset

from mucg_plugin.datasets.identities import get_spelling_key, is_reserved_identity
from mucg_plugin.datasets.index import DataIndex
from mucg_plugin.structures.image_record import MODALITIES, ImageRecord
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.hardware import get_cpu_count_per_rank
from mucg_plugin.utils.progress import track_progress

_MAX_LISTED_MESSAGES = 200
_IMAGES_PER_TASK = 200
_MAX_WORKERS = 16


def validate_index(
    root: Path, index: DataIndex, split: str, image_errors: Sequence[str]
) -> list[str]:
    """Check the records of all splits, and return the warnings.

    Args:
        root: The data root, for the error message.
        index: The dataset's index.
        split: The split to be used. 'train' requires at least 2 visible training identities,
            and 'val' requires an image.
        image_errors: Errors in the image files, to report with the others.

    Raises:
        MUCGError: If there is any error. The message lists all errors and warnings.
    """
    train = index.train
    # Infrared identities count even if training ignores them, unless they mark a missing label.
    labeled = [
        record
        for record in train
        if record.identity and not (record.is_infrared and is_reserved_identity(record.identity))
    ]
    errors = [
        *index.errors,
        *find_duplicate_paths([*train, *index.val, *index.test]),
        *find_spelling_conflicts([*labeled, *index.val, *index.test]),
        *find_split_overlap({'train': labeled, **index.evaluation_splits}),
        *image_errors,
    ]
    class_count = len({record.identity for record in train if not record.is_infrared})
    if split == 'train' and class_count < 2:
        errors.append(f'training needs visible images of 2 identities, found {class_count}')
    if split == 'val' and not index.val:
        errors.append('there is no val split; add one, or set val_fraction')
    warnings = []
    for name, records in index.evaluation_splits.items():
        unmatched = list(find_single_modality_identities(name, records))
        if records and len(unmatched) == len({record.identity for record in records}):
            errors.append(f'no {name} identity has both visible and infrared images')
        warnings += unmatched
    raise_on_errors(root, errors, warnings)
    return warnings


def find_count_mismatches(
    actual: Mapping[str, tuple[int, int, int]], published: Mapping[str, tuple[int, int, int]]
) -> Iterator[str]:
    """Yield a warning for each split whose counts differ from the published counts.

    Unless 'val' is published, it is held out from 'train' and counted with it.
    """
    for split, expected in published.items():
        parts = ('train', 'val') if split == 'train' and 'val' not in published else (split,)
        counts = tuple(map(sum, zip(*(actual[part] for part in parts), strict=True)))
        if counts != expected:
            yield (
                f'The {split} split has {counts} identities, visible and infrared images, '
                f'but {expected} are published. If the download is complete, it is another '
                'release, and scores are not comparable with published ones'
            )


def find_duplicate_paths(records: Iterable[ImageRecord]) -> Iterator[str]:
    """Yield an error for each record that repeats the path of an earlier one."""
    first_by_path: dict[str, ImageRecord] = {}
    for record in records:
        if (first := first_by_path.setdefault(record.path, record)) is not record:
            first_location = first.source_location or 'another entry'
            yield f'{record.format_location()}: duplicate of {first_location}'


def find_split_overlap(splits: Mapping[str, Iterable[ImageRecord]]) -> Iterator[str]:
    """Yield an error for each identity that is in two of `splits`."""
    first_records = {name: _get_first_record_by_identity(split) for name, split in splits.items()}
    for earlier, later in itertools.combinations(splits, 2):
        for identity, record in first_records[later].items():
            if other := first_records[earlier].get(identity):
                yield (
                    f'{record.format_location()}: identity {identity!r} is in both {earlier} and '
                    f'{later} (see {other.format_location()})'
                )


def find_spelling_conflicts(records: Iterable[ImageRecord]) -> Iterator[str]:
    """Yield an error for each ambiguous pair of identities, such as `7` and `007`."""
    first_by_key: dict[str, ImageRecord] = {}
    for identity, record in _get_first_record_by_identity(records).items():
        if (first := first_by_key.setdefault(get_spelling_key(identity), record)) is not record:
            yield (
                f'{record.format_location()}: identity {identity!r} differs from '
                f'{first.identity!r} only in case, spacing or leading zeros '
                f'(see {first.format_location()})'
            )


def find_reserved_identities(records: Iterable[ImageRecord]) -> Iterator[str]:
    """Yield one error that lists the identities that do not denote a person, if there are any."""
    first_by_identity = _get_first_record_by_identity(records)
    if reserved := list(filter(is_reserved_identity, first_by_identity)):
        yield (
            f'{first_by_identity[reserved[0]].format_location()}: identity '
            f'{" and ".join(map(repr, reserved))} conventionally marks junk, distractor or '
            'unlabeled images; remove them or, for a real person, rename the identity or set '
            'allow_reserved_identities=True in the training and the test dataset'
        )


def find_content_conflicts(
    splits: Mapping[str, Iterable[ImageRecord]], digests: Mapping[str, str]
) -> Iterator[str]:
    """Yield an error for each copy of a file in another split, modality or identity.

    `digests` maps paths to content digests. Records without one are skipped.
    """
    first_by_digest: dict[str, tuple[ImageRecord, str]] = {}
    for split, records in splits.items():
        for record in records:
            if record.path not in digests:
                continue
            first, first_split = first_by_digest.setdefault(digests[record.path], (record, split))
            if first.path == record.path:  # itself, or reported by find_duplicate_paths
                continue
            if first_split != split:
                conflict = f'the image is in both {first_split} and {split}'
            elif first.is_infrared != record.is_infrared:
                conflict = 'the image is both visible and infrared'
            elif first.identity and record.identity and first.identity != record.identity:
                conflict = f'the image has identities {first.identity!r} and {record.identity!r}'
            else:
                continue
            yield (
                f'{record.format_location()}: same content as {first.format_location()}, '
                f'so {conflict}'
            )


def find_single_modality_identities(split: str, records: Sequence[ImageRecord]) -> Iterator[str]:
    """Yield a warning for each identity of `split` that has images of only one modality."""
    identity_modalities = {(record.identity, record.is_infrared) for record in records}
    for identity, record in _get_first_record_by_identity(records).items():
        if (identity, not record.is_infrared) not in identity_modalities:
            yield (
                f'{record.format_location()}: {split} identity {identity!r} has no match among the '
                f'{MODALITIES[not record.is_infrared]} images, so is only a distractor'
            )


def find_missing_cameras(records: Iterable[ImageRecord]) -> Iterator[str]:
    """Yield one error if any of `records` has no camera."""
    if missing := [record for record in records if not record.camera]:
        yield (
            f'{missing[0].format_location()}: camera_filter=True needs the camera of every val and '
            f'test image, and {len(missing):,} have none; fill in the column "camera", or capture '
            'the group "camera" in path_pattern'
        )


def map_in_workers[T, R](read: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `read(item)` for all items, computed in parallel processes if there are many."""
    # A daemonic process, such as a worker of multiprocessing.Pool, cannot have children.
    is_parallel = len(items) > 10 * _IMAGES_PER_TASK and not current_process().daemon
    loader: DataLoader = DataLoader(
        cast(Dataset, items),
        batch_size=_IMAGES_PER_TASK,
        num_workers=min(_MAX_WORKERS, get_cpu_count_per_rank()) if is_parallel else 0,
        collate_fn=partial(_map_task, read),
        generator=torch.Generator(),  # does not advance the global random state
    )
    return [result for results in track_progress(loader, 'Reading images') for result in results]


def _map_task[T, R](read: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return list(map(read, items))


def raise_on_errors(root: Path, errors: Sequence[str], warnings: Sequence[str] = ()) -> None:
    """If there are `errors`, raise a `MUCGError` that lists them and the `warnings`."""
    if not errors:
        return
    messages = [*errors, *warnings]
    if len(messages) == 1:
        raise MUCGError(f'In {root}, {errors[0]}.')
    lines = messages[:_MAX_LISTED_MESSAGES]
    if len(messages) > _MAX_LISTED_MESSAGES:
        lines.append(f'... and {len(messages) - _MAX_LISTED_MESSAGES:,} more')
    raise MUCGError('\n  '.join([f'{len(messages):,} errors and warnings in {root}:', *lines]))


def _get_first_record_by_identity(records: Iterable[ImageRecord]) -> dict[str, ImageRecord]:
    first: dict[str, ImageRecord] = {}
    for record in records:
        first.setdefault(record.identity, record)
    return first
