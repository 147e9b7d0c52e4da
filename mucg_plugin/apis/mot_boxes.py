"""Reads a CSV file of boxes in MOTChallenge's layout, and finds their frames."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from PIL import Image

from mucg_plugin.apis.inference_inputs import Crop, clip_box
from mucg_plugin.datasets.index import read_text
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.limits import MAX_IMAGES, check_limit

_COLUMNS = 'frame, id, left, top, width, height'
_HEADER = re.compile(
    r'.*fr.*\n.*(id|track).*\n.*(left|\bx1?|xmin)\n.*(top|\by1?|ymin)\n.*w.*\n.*h.*', re.IGNORECASE
)
_FRAME_NUMBER = re.compile(r'(\d+)\D*$')


def read_boxes(path: Path, frame_paths: Sequence[str]) -> list[tuple[Crop, int]]:
    """Return the crop and the track ID of each box, in the order of the frames.

    Frames and coordinates count from 1. The frame number of a file is the last number in its name.
    A box with a confidence of 0, or without a pixel in its frame, is skipped.

    Raises:
        MUCGError: If a row is invalid, its frame is missing or ambiguous, or no box remains.
    """
    rows = sorted(_read_rows(path), key=lambda row: row[1][0])
    path_by_number = _number_frames(frame_paths)
    if rows and 0 in path_by_number and rows[0][1][0] != 0:
        raise MUCGError(
            f'{path_by_number[0]} is frame 0, and {path} has no box in it, so its frames may count '
            'from 1. Renumber the files, or remove that one if the numbers agree.'
        )
    read_size, crops = cache(_read_image_size), []
    for location, (number, track_id, left, top, width, height, *optional) in rows:
        if not (frame := path_by_number.get(int(number))):
            raise MUCGError(f'{location}: no image has the frame number {number:.0f} in its name.')
        box = tuple(round(value - 1) for value in (left, top, left + width, top + height))
        if optional != [0] and (clipped := clip_box(box, *read_size(frame))):
            crops.append((Crop(frame, clipped), int(track_id)))
    if not crops:
        raise MUCGError(f'{path} has no box inside a frame. Its columns must be {_COLUMNS}.')
    if skipped_count := len(rows) - len(crops):
        print(f'Skipped {skipped_count:,} boxes with a confidence of 0, or outside their frame.')
    return crops


def _read_rows(path: Path) -> Iterator[tuple[str, list[float]]]:
    """Yield each data row's location, and its first six or seven numbers."""
    row_count = 0
    for line_number, line in enumerate(read_text(path).replace('\0', '').splitlines(), 1):
        location = f'{path} line {line_number}'
        cells = _split_line(line, location)
        if not cells or _HEADER.fullmatch('\n'.join(cells[:6]).replace('_', ' ')):
            continue
        try:
            numbers = [float(cell.replace(',', '.')) for cell in cells[:7]]
        except ValueError:
            is_title = len(cells) < 6 or not re.search(r'[,;\t|]\s*\w', line)
            if is_title and not row_count and re.search(r'#|[^\W\d]', cells[0]):
                continue
            numbers = []
        if not _is_valid_row(numbers):
            raise MUCGError(f'{location}: expected the numbers {_COLUMNS}, not {line[:80]!r}.')
        check_limit(row_count := row_count + 1, MAX_IMAGES, 'boxes')
        yield location, numbers


def _split_line(line: str, location: str) -> list[str]:
    """Return the cells, without trailing empty ones. The comma may be a decimal separator."""
    separator = next((character for character in ';\t|,' if character in line), ' ')
    try:
        cells = next(csv.reader([line.strip()], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise MUCGError(f'{location} is not valid CSV: {error}.') from error
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.strip() for cell in cells]


def _is_valid_row(numbers: list[float]) -> bool:
    return (
        len(numbers) >= 6
        and all(math.isfinite(number) and abs(number) < 2**53 for number in numbers[:6])
        and all(number.is_integer() for number in numbers[:2])
        and min(numbers[4:6]) >= 0
    )


def _number_frames(frame_paths: Sequence[str]) -> dict[int, str]:
    path_by_number: dict[int, str] = {}
    for path in frame_paths:
        match = _FRAME_NUMBER.search(Path(path).stem)
        if match and (first_path := path_by_number.setdefault(int(match[1]), path)) != path:
            raise MUCGError(
                f'{first_path} and {path} have the same frame number. '
                'Pass the directory of one sequence.'
            )
    return path_by_number


def _read_image_size(path: str) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size
