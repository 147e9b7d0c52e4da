"""Parses annotations.csv, including the CSV dialects that spreadsheets export."""

import csv
import io
import itertools
from collections.abc import Iterator
from pathlib import Path

from mucg_plugin.datasets.identities import normalize_identity
from mucg_plugin.datasets.index import DataIndex, IndexEntry, build_index, normalize_path, read_text
from mucg_plugin.structures.image_record import ImageRecord
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.file_io import unescape_cell
from mucg_plugin.utils.limits import MAX_IMAGES, check_limit

ANNOTATIONS_FILE = 'annotations.csv'
COLUMNS = ('path', 'modality', 'split', 'identity')
IS_INFRARED = {
    **dict.fromkeys(('visible', 'vis', 'rgb'), False),
    **dict.fromkeys(('infrared', 'ir', 'nir', 'thermal'), True),
}
SPLIT_BY_NAME = {
    'train': 'train',
    **dict.fromkeys(('val', 'valid', 'validation'), 'val'),
    'test': 'test',
}
_HEADER_SEARCH_ROWS = 50


def read_annotations(path: Path) -> DataIndex:
    """Parse an annotations file. Invalid rows are reported in `DataIndex.errors`.

    Raises:
        MUCGError: If the file is unreadable, is not UTF-8 CSV, or has no valid header.
    """
    entries: list[IndexEntry] = []
    errors: list[str] = []
    rows = read_rows(path, COLUMNS, errors, optional_columns=('camera',))
    for location, (image_path, modality, split_name, identity, camera) in rows:
        is_infrared, split = (
            IS_INFRARED.get(modality.lower()),
            SPLIT_BY_NAME.get(split_name.lower()),
        )
        if not image_path:
            errors.append(f'{location}: the path is empty')
        elif is_infrared is None:
            errors.append(f'{location}: modality {modality!r} is not visible or infrared')
        elif split is None:
            errors.append(f'{location}: split {split_name!r} is not train, val or test')
        elif not identity and not (is_infrared and split == 'train'):
            errors.append(f'{location}: only infrared training rows may lack an identity')
        else:
            identity = normalize_identity(identity)
            record = ImageRecord(
                normalize_path(image_path), is_infrared, identity, source_location=location
            )
            entries.append(IndexEntry(split, record, camera))
    return build_index(entries, errors)


def read_rows(
    path: Path, columns: tuple[str, ...], errors: list[str], optional_columns: tuple[str, ...] = ()
) -> Iterator[tuple[str, list[str]]]:
    """Yield each data row's location, and its cells of `columns` and `optional_columns`.

    A message for each malformed row is appended to `errors`.
    """
    names = (*columns, *optional_columns)
    text = read_text(path).replace('\0', '')  # fixed-width exports pad with NUL
    try:
        rows, header = _find_header(text, path, columns)
        if duplicates := [name for name in names if header.count(name) > 1]:
            raise MUCGError(f'{path} has two columns named "{duplicates[0]}".')
        column_indices = [header.index(name) if name in header else None for name in names]
        for row_count, (row_number, cells) in enumerate(rows):
            check_limit(row_count, MAX_IMAGES, 'images')
            location = f'{path.name} row {row_number}'
            cells += [''] * (len(header) - len(cells))  # some programs drop trailing empty cells
            values = ['' if i is None else unescape_cell(cells[i].strip()) for i in column_indices]
            if ''.join(cells[len(header) :]).strip():
                errors.append(
                    f'{location}: more cells than columns; check for an unquoted separator'
                )
            elif any('\n' in cell for cell in values):
                errors.append(
                    f'{location}: a cell spans several lines; check for an unclosed quote'
                )
            elif any(cells := values[: len(columns)]) and tuple(map(str.lower, cells)) != columns:
                yield location, values
    except csv.Error as error:
        raise MUCGError(f'{path} is not valid CSV: {error}.') from error


def _find_header(
    text: str, path: Path, columns: tuple[str, ...]
) -> tuple[Iterator[tuple[int, list[str]]], list[str]]:
    """Detect the separator, and return the numbered rows after the header, and the header."""
    best_match: list[str] = []
    for separator in ',;\t|':
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = enumerate(reader, 1)
        for _, cells in itertools.islice(rows, _HEADER_SEARCH_ROWS):
            header = [cell.strip().lower() for cell in cells]
            matched = [column for column in columns if column in header]
            if len(matched) == len(columns):
                while not header[-1]:
                    header.pop()
                return rows, header
            best_match = max(best_match, matched, key=len)
    missing = ', '.join(column for column in columns if column not in best_match)
    raise MUCGError(
        f'{path} needs a header with the columns {", ".join(columns)}; missing: {missing}.'
    )
