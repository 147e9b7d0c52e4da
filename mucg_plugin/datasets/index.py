"""A dataset's image index, and parsers for the index files of the public datasets."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mucg_plugin.datasets.identities import get_spelling_key, is_reserved_identity
from mucg_plugin.structures.image_record import ImageRecord
from mucg_plugin.utils.errors import MUCGError

_LABELED_LINE = re.compile(r'((?:.*/)?([^/]+)/[^/]+?)\s+(\d+)')  # path, identity, label


@dataclass
class DataIndex:
    """The result of `VIReIDDataset.read_index`.

    Attributes:
        train: The training images of both modalities.
        test: The test images of both modalities.
        errors: One message per invalid entry. Validation reports them together.
        val: The validation images of both modalities.
    """

    train: list[ImageRecord] = field(default_factory=list)
    test: list[ImageRecord] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    val: list[ImageRecord] = field(default_factory=list)

    @property
    def evaluation_splits(self) -> dict[str, list[ImageRecord]]:
        """The records of 'val' and 'test', by name."""
        return {'val': self.val, 'test': self.test}

    @property
    def splits(self) -> dict[str, list[ImageRecord]]:
        """The records of 'train', 'val' and 'test', by name."""
        return {'train': self.train, **self.evaluation_splits}


class IndexEntry(NamedTuple):
    """A record with its split, and the name of its camera or ''."""

    split: str
    record: ImageRecord
    camera_name: str


def build_index(entries: Sequence[IndexEntry], errors: list[str]) -> DataIndex:
    """Group the records by split, and number the cameras from 1. An unnamed camera is 0.

    Camera names that differ only in case, spacing or leading zeros are one camera.
    """
    key_by_name = {name: _get_camera_key(name) for name in {e.camera_name for e in entries}}
    keys = sorted({'', *key_by_name.values()}, key=lambda key: (len(key), key))
    number_by_key = {key: number for number, key in enumerate(keys)}
    index = DataIndex(errors=errors)
    splits = index.splits
    for split, record, name in entries:
        camera = number_by_key[key_by_name[name]]
        splits[split].append(record._replace(camera=camera) if camera else record)
    return index


def _get_camera_key(name: str) -> str:
    """Return '' for a missing value such as N/A."""
    return '' if is_reserved_identity(name) and not name.isdecimal() else get_spelling_key(name)


def read_text(path: Path) -> str:
    """Read a UTF-8 file with an optional byte-order mark, or raise `MUCGError`."""
    try:
        return path.read_text(encoding='utf-8-sig')
    except OSError as error:
        raise MUCGError(f'Cannot read {path}: {error.strerror}.') from error
    except UnicodeDecodeError as error:
        raise MUCGError(f'{path} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8").') from error


def normalize_path(text: str) -> str:
    """Return `text` as a POSIX path without `.` components or repeated slashes."""
    path = text.replace('\\', '/')
    return str(PurePosixPath(path)) if './' in path or '//' in path else path


def resolve_unicode_path(root: Path, path: str) -> str:
    """Return `path` with each component in the Unicode normal form that exists under `root`."""
    resolved = PurePosixPath()
    for part in PurePosixPath(path).parts:
        forms = part, unicodedata.normalize('NFC', part), unicodedata.normalize('NFD', part)
        resolved /= next((form for form in forms if os.path.exists(root / resolved / form)), part)
    return str(resolved)


def read_identity_numbers(path: Path) -> list[int]:
    """Return the sorted unique numbers of a file such as `6,10,17`, or raise `MUCGError`."""
    tokens = re.findall(r'[^\s,;]+', read_text(path))
    if not tokens or not all(token.isdecimal() for token in tokens):
        raise MUCGError(f'{path} must contain identity numbers separated by commas.')
    return sorted({int(token) for token in tokens})


def read_labeled_list(
    root: Path, name: str, is_infrared: bool, errors: list[str]
) -> Iterator[tuple[ImageRecord, int]]:
    """Yield the record and label of each `path label` line of `root / name`.

    Labels are local to a file, so the identity is the name of the image's directory. A message
    for each invalid line is appended to `errors`.
    """
    text = read_text(root / name)
    if not text.strip():
        errors.append(f'{name} is empty')
    for line_number, line in enumerate(text.splitlines(), 1):
        location = f'{name} line {line_number}'
        if match := _LABELED_LINE.fullmatch(normalize_path(line.strip())):
            path, identity, label = match.groups()
            yield ImageRecord(path, is_infrared, identity, source_location=location), int(label)
        elif line.strip():
            errors.append(f'{location}: expected "directory/identity/image label", found {line!r}')


def find_label_mismatches(entries: list[tuple[ImageRecord, int]]) -> Iterator[str]:
    """Yield an error for each entry that violates the one-to-one map of labels to identities."""
    label_by_identity: dict[str, int] = {}
    identity_by_label: dict[int, str] = {}
    for record, label in entries:
        first_label = label_by_identity.setdefault(record.identity, label)
        first_identity = identity_by_label.setdefault(label, record.identity)
        if first_label != label:
            yield (
                f'{record.format_location()}: label {label}, but identity {record.identity} '
                f'already has label {first_label}'
            )
        elif first_identity != record.identity:
            yield (
                f'{record.format_location()}: label {label} already belongs to identity '
                f'{first_identity}'
            )
