"""Atomic file writes, CSV formula escaping and format version checks."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mucg_plugin.utils.errors import MUCGError

# Spreadsheets evaluate a cell with this prefix as a formula. A leading apostrophe prevents that.
_FORMULA_PREFIX = re.compile(r"'*[=+\-@\t\r]")


def write_atomically(path: str | Path, content: bytes | memoryview | str) -> None:
    """Replace `path` atomically. An interrupted write leaves the previous file unchanged.

    Raises:
        MUCGError: If the write fails.
    """
    path = Path(path)
    temporary_path = path.with_name(f'.mucg-{path.name}.part')
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        temporary_path.unlink(missing_ok=True)  # left by a killed process; never follow a link
        with temporary_path.open('xb') as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        temporary_path.unlink(missing_ok=True)
        raise MUCGError(f'Cannot write {path}: {error.strerror}.') from error


def encode_json(content: Any) -> bytes:
    """Encode `content` as UTF-8 JSON."""
    return (json.dumps(content, indent=1, ensure_ascii=False) + '\n').encode()


def write_csv(path: str | Path, rows: Iterable[Sequence[Any]]) -> None:
    """Write `rows` atomically, as `encode_csv` encodes them."""
    write_atomically(path, encode_csv(rows))


def encode_csv(rows: Iterable[Sequence[Any]]) -> bytes:
    """Encode `rows` as UTF-8 CSV, escaping cells that start like a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [
            f"'{cell}" if isinstance(cell, str) and _FORMULA_PREFIX.match(cell) else cell
            for cell in row
        ]
        for row in rows
    )
    # Excel needs the byte-order mark to recognize UTF-8.
    return text.getvalue().encode('utf-8-sig')


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `write_csv` adds before a formula prefix."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PREFIX.match(cell) else cell


def check_format_version(actual: object, expected: int, path: str | Path) -> None:
    """Raise `MUCGError` if the `actual` format version of the file `path` is not `expected`."""
    if actual != expected:
        raise MUCGError(
            f'{path} has format version {actual}, and this release reads version {expected}. '
            'Upgrade mucg_plugin.'
        )
