"""Grids of captioned thumbnails."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageDraw

from mucg_plugin.datasets.image_io import read_image
from mucg_plugin.utils.limits import MAX_PIXELS, check_limit
from mucg_plugin.utils.output_guard import Output, write_output
from mucg_plugin.visualization.figures import FigureOptions, get_image_format

GRID_FORMATS = ('png', 'pdf')
_HEIGHT, _WIDTH, _GAP, _CAPTION_HEIGHT = 128, 64, 10, 16
_UNSCALED_DPI = 130


class Thumbnail(NamedTuple):
    path: str | Path
    caption: str
    is_correct: bool | None = None  # True: green border, False: red border, None: no border

    def load_image(self) -> Image.Image:
        return Image.fromarray(read_image(self.path, (_HEIGHT, _WIDTH)))


def save_image_grid(
    rows: Sequence[Sequence[Thumbnail]], output: Output, options: FigureOptions | None = None
) -> None:
    """Write `rows` to a .png or .pdf file, with a wider gap after the first column.

    Args:
        options: The grid keeps its aspect ratio within their size. Without them, a thumbnail has
            128 x 64 pixels.

    Raises:
        MUCGError: If the grid has too many pixels.
    """
    file_format = get_image_format(output.path, GRID_FORMATS)
    cell_width, cell_height = _WIDTH + _GAP, _HEIGHT + _CAPTION_HEIGHT + _GAP
    # The bottom margin differs from release 0.1's, whose unsigned grids are recognized by size:
    # an image editor may drop the signature, and the edited grid must not match them.
    width, height = max(map(len, rows)) * cell_width + 3 * _GAP, len(rows) * cell_height + 2 * _GAP
    options = options or FigureOptions(dpi=_UNSCALED_DPI)
    scale = options.dpi / _UNSCALED_DPI
    if options.size:
        scale = options.dpi * min(options.size[0] / width, options.size[1] / height)

    def scale_lengths(*lengths: int) -> Any:
        return tuple(max(1, round(scale * length)) for length in lengths)

    check_limit(round(width * height * scale**2), MAX_PIXELS, f'pixels at --dpi={options.dpi}')
    grid = Image.new('RGB', scale_lengths(width, height), 'white')
    draw = ImageDraw.Draw(grid)
    for row, thumbnails in enumerate(rows):
        for column, thumbnail in enumerate(thumbnails):
            x, y = column * cell_width + _GAP * (3 if column else 1), row * cell_height + _GAP
            if thumbnail.is_correct is not None:
                color = 'seagreen' if thumbnail.is_correct else 'crimson'
                draw.rectangle(scale_lengths(x - 3, y - 3, x + _WIDTH + 2, y + _HEIGHT + 2), color)
            image = thumbnail.load_image().resize(scale_lengths(_WIDTH, _HEIGHT))
            grid.paste(image, scale_lengths(x, y))
            position, (font_size,) = scale_lengths(x, y + _HEIGHT + 4), scale_lengths(11)
            draw.text(position, thumbnail.caption[:11], 'black', font_size=font_size)
    buffer = io.BytesIO()
    grid.save(buffer, file_format, dpi=(options.dpi, options.dpi), quality=95)
    write_output(output, buffer.getvalue())
