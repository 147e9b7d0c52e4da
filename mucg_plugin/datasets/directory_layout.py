"""Reads a custom dataset whose directories give the split, the modality and the identity."""

import re
from collections.abc import Iterator
from pathlib import Path

from mucg_plugin.datasets.annotations import ANNOTATIONS_FILE, IS_INFRARED, SPLIT_BY_NAME
from mucg_plugin.datasets.discovery import find_images, is_image_name, is_system_file
from mucg_plugin.datasets.identities import normalize_identity
from mucg_plugin.datasets.index import DataIndex
from mucg_plugin.structures.image_record import ImageRecord
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.limits import MAX_IMAGES, check_limit

_ANNOTATIONS_NAME = re.compile(r'annotations?(\W.*)?', re.IGNORECASE)
_CAMERA_NAME = re.compile(r'cam(era)?([_-].*| ?\d.*| ?[a-f])', re.IGNORECASE)
_SEQUENCE_NAME = re.compile(r'(seq(uence)?|track(let)?|clip|video)[\W_]?\d+', re.IGNORECASE)


def read_directory_layout(root: Path) -> DataIndex:
    """Index `root`. Entries that the layout cannot represent are reported in `DataIndex.errors`.

    Raises:
        MUCGError: If `root` has a misnamed annotations file, or `find_images` rejects a file.
    """
    index = DataIndex()
    for child in _list_children(root):
        if child.is_file():
            continue
        if child.name.lower() in SPLIT_BY_NAME:
            _read_split_directory(root, child.name, index)
        elif any(find_images(root, child.name)):
            index.errors.append(
                f'{child.name}: the directory has images but is not train, val or test; move it '
                'out of the root, or start its name with a dot'
            )
    # With cameras as identities, the other checks would report only consequences.
    if error := _describe_camera_directories([*index.train, *index.val, *index.test]):
        raise MUCGError(f'In {root}, {error}.')
    for split, records in index.evaluation_splits.items():
        index.errors += _find_identity_directories(index.train, split, records)
    return index


def reject_misnamed_annotations(directory: Path) -> None:
    """Raise `MUCGError` if `directory` has a file such as annotations.xlsx."""
    for child in sorted(directory.iterdir()):
        if _ANNOTATIONS_NAME.fullmatch(child.name) and child.is_file():
            raise MUCGError(
                f'{child} would be ignored: only {ANNOTATIONS_FILE} in the data root is read. '
                'Save it there as "CSV UTF-8", or rename it to use the directory layout.'
            )


def _list_children(directory: Path) -> list[Path]:
    reject_misnamed_annotations(directory)
    return sorted(child for child in directory.iterdir() if not is_system_file(child.name))


def _read_split_directory(root: Path, split: str, index: DataIndex) -> None:
    records = index.splits[SPLIT_BY_NAME[split.lower()]]
    for child in _list_children(root / split):
        directory, is_infrared = f'{split}/{child.name}', IS_INFRARED.get(child.name.lower())
        if child.is_file():
            if is_image_name(child.name):
                index.errors.append(f'{directory}: the image must be under visible or infrared')
        elif is_infrared is None:
            index.errors.append(f'{directory}: the directory is not visible or infrared')
        else:
            for path in find_images(root, directory):
                check_limit(len(records), MAX_IMAGES, 'images')
                identity, *subpath = path.split('/')[2:]
                if is_infrared and records is index.train:
                    records.append(ImageRecord(path, is_infrared))
                elif subpath and (identity := normalize_identity(identity)):
                    records.append(ImageRecord(path, is_infrared, identity))
                else:
                    index.errors.append(
                        f'{path}: the image must be in an identity directory; to read identities '
                        'from file names, set path_pattern'
                    )


def _describe_camera_directories(records: list[ImageRecord]) -> str | None:
    """Return an error if the directories at the identity level may be cameras.

    `<identity>/<camera>/` and `<camera>/<identity>/` have the same structure. The first is assumed
    if the inner names are those of cameras or sequences, or are fewer than the outer names.
    """
    labeled = [record for record in records if record.identity]
    cameras = {name for name in {r.identity for r in labeled} if _CAMERA_NAME.fullmatch(name)}
    suspects = [record for record in labeled if record.identity in cameras]
    nested = [record for record in labeled if record.path.count('/') > 3]
    inner_names = {record.path.split('/')[3] for record in nested}
    if len(inner_names) >= len({record.identity for record in nested}) and not all(
        _CAMERA_NAME.fullmatch(name) or _SEQUENCE_NAME.fullmatch(name) for name in inner_names
    ):
        suspects += nested
    if not suspects:
        return None
    return (
        f'{suspects[0].path}: the directory {suspects[0].identity!r} would be the identity, but '
        'may be a camera; put the images directly in <split>/<modality>/<identity>/, or list them '
        f'in {ANNOTATIONS_FILE}'
    )


def _find_identity_directories(
    train: list[ImageRecord], split: str, records: list[ImageRecord]
) -> Iterator[str]:
    """Yield an error for each infrared training directory named like an identity of `split`."""
    identities = {record.identity for record in records}
    directories = {record.path.rpartition('/')[0] for record in train if record.is_infrared}
    for directory in sorted(directories):
        for name in identities.intersection(map(normalize_identity, directory.split('/')[2:])):
            yield (
                f'{directory}: identity {name!r} is in both train and {split}; rename the '
                'directory if it is not an identity'
            )
