"""Image decoding and resizing."""

import hashlib
import io
import re
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg
from PIL import Image, ImageOps

from mucg_plugin.utils.errors import MUCGError, get_error_summary
from mucg_plugin.utils.limits import MAX_PIXELS, check_limit

_FORMATS = ('JPEG', 'PNG', 'BMP', 'TIFF', 'WEBP')
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError, MUCGError)
# libjpeg's warnings about lost pixels. Pillow ignores them, and fills the image with gray.
_JPEG_DATA_LOSS = re.compile('premature end|bad (huffman|arithmetic) code|instead of RST', re.I)
_JPEG_UNUSED_DATA = re.compile(
    r'(\d+) extraneous bytes before marker 0x(c4|d[0-9a])'
)  # after a scan
_MAX_UNUSED_JPEG_BYTES = 16  # some cameras write a few
_PERCENTILES = (0.1, 99.9)
_MIN_PADDING_GAP = 0.1  # as a fraction of the range of the other pixels
_CACHE_VERSION = 2  # increment when decoding gives other pixels


class ImageInspection(NamedTuple):
    """The result of `inspect_image`.

    Attributes:
        digest: The content digest, if the image is readable.
        pixels: The result of `read_image`, if a size was given and the image is readable.
        error: Why the image cannot be read, or None if it can.
    """

    digest: str = ''
    pixels: np.ndarray | None = None
    error: str | None = None


def has_image_header(path: Path) -> bool:
    """Return whether `path` is a file in a supported image format, whatever its suffix."""
    if not path.is_file():
        return False
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except _DECODING_ERRORS:
        return False


def compute_content_digest(content: bytes) -> str:
    """Return the first 32 hexadecimal digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:32]


def read_image(
    path: str | Path, size: tuple[int, int], cache_directory: Path | None = None
) -> np.ndarray:
    """Return a (height, width, 3) 8-bit RGB array, with the EXIF orientation applied.

    Args:
        path: The image file.
        size: The (height, width) to resize to.
        cache_directory: Where to cache the result, keyed by file content and `size`.

    Raises:
        MUCGError: If the file is missing, corrupt or too large.
    """
    try:
        return _load_pixels(Path(path).read_bytes(), size, cache_directory)
    except _DECODING_ERRORS as error:
        raise MUCGError(f'Cannot read the image {path}: {_describe_error(error)}') from error


def read_frame(path: str | Path) -> Image.Image:
    """Decode a file at its full size. Grayscale sensor values are kept, to be stretched per crop.

    Raises:
        MUCGError: If the file is missing, corrupt or too large.
    """
    try:
        image = _open_image(content := Path(path).read_bytes())
        if image.mode.startswith(('I', 'F')):
            return ImageOps.exif_transpose(image)
        return _decode_image(image, content)
    except _DECODING_ERRORS as error:
        raise MUCGError(f'Cannot read the image {path}: {_describe_error(error)}') from error


def inspect_image(
    path: str | Path, size: tuple[int, int] | None = None, cache_directory: Path | None = None
) -> ImageInspection:
    """Read a file once, to verify it, hash it and, if `size` is given, return its pixels."""
    try:
        with open(path, 'rb') as file:
            content = file.read()
        pixels = None
        if size:
            pixels = _load_pixels(content, size, cache_directory)
        else:
            _verify_image(content)
    except _DECODING_ERRORS as error:
        return ImageInspection(error=_describe_error(error))
    return ImageInspection(compute_content_digest(content), pixels)


def resize_image(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """Return a (*size, 3) RGB array, resized with Pillow's Lanczos as in published methods."""
    return np.asarray(image.resize(size[::-1], Image.Resampling.LANCZOS).convert('RGB'))


def stretch_to_8_bits(pixels: np.ndarray) -> Image.Image:
    """Rescale a grayscale or RGB frame of sensor values to 0..255.

    A thermal frame uses a small part of the 16-bit range. The percentiles exclude dead pixels.

    Raises:
        ValueError: If no pixel is finite.
    """
    values = pixels[np.isfinite(pixels)]
    if not values.size:
        raise ValueError('it has no finite pixel')
    low, high = np.percentile(_remove_padding(values), _PERCENTILES)
    stretched = (pixels.astype(np.float32) - low) * (255 / (high - low or 1))
    return Image.fromarray(np.nan_to_num(stretched).clip(0, 255).round().astype(np.uint8))


def convert_to_8_bits(image: Image.Image) -> Image.Image:
    """Return an 'RGB' or 'L' version of an image of any mode."""
    if image.mode.startswith(('I', 'F')):
        return stretch_to_8_bits(np.asarray(image))
    if image.mode in ('RGB', 'L'):
        return image
    return image.convert('RGBA').convert('RGB')  # via RGBA, palettes raise no warning


def _remove_padding(values: np.ndarray) -> np.ndarray:
    """Remove a minimum or maximum that reaches the percentiles and is far from other values."""
    minimum, maximum = float(values.min()), float(values.max())
    inner = values[(values > minimum) & (values < maximum)]
    if not inner.size or inner.min() == inner.max():
        return values
    low, high = np.percentile(values, _PERCENTILES)
    inner_low, inner_high = np.percentile(inner, _PERCENTILES)
    min_gap = _MIN_PADDING_GAP * (inner_high - inner_low)
    if low == minimum and inner_low - minimum > min_gap:
        values = values[values > minimum]
    if high == maximum and maximum - inner_high > min_gap:
        values = values[values < maximum]
    return values


def _load_pixels(content: bytes, size: tuple[int, int], cache_directory: Path | None) -> np.ndarray:
    if cache_directory is None:
        return resize_image(_decode_image(_open_image(content), content), size)
    name = f'{compute_content_digest(content)}-{size[0]}x{size[1]}-v{_CACHE_VERSION}.rgb'
    try:
        return np.fromfile(cache_directory / name, np.uint8).reshape(*size, 3)
    except FileNotFoundError, ValueError:  # absent, or still being written by another worker
        pixels = _load_pixels(content, size, cache_directory=None)
        cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (cache_directory / name).write_bytes(pixels.tobytes())
        return pixels


def _verify_image(content: bytes) -> None:
    """Raise if `_decode_image` would. A JPEG without EXIF data needs only the faster scan."""
    image = _open_image(content)
    if not (image.format == 'JPEG' and 'exif' not in image.info and _scan_jpeg(content)):
        _decode_image(image, content)


def _scan_jpeg(content: bytes) -> bool:
    """Decode at 1/8 scale, and return whether libjpeg gave no warning or error.

    Raises:
        ValueError: If the warning means that pixels are lost.
    """
    try:
        simplejpeg.decode_jpeg(content, 'GRAY', min_height=1, min_width=1, strict=True)
    except ValueError as error:
        if _JPEG_DATA_LOSS.search(str(error)):
            raise
        # Corrupt data can complete a scan early. Padding also remains unused, but is zeros.
        if match := _JPEG_UNUSED_DATA.search(str(error)):
            byte_count, marker = int(match[1]), bytes.fromhex(f'ff{match[2]}')
            if byte_count > _MAX_UNUSED_JPEG_BYTES and bytes(byte_count) + marker not in content:
                raise
        return False
    return True


def _open_image(content: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    check_limit(image.width * image.height, MAX_PIXELS, 'pixels')
    return image


def _decode_image(image: Image.Image, content: bytes) -> Image.Image:
    if image.format in ('JPEG', 'MPO'):
        _scan_jpeg(content)
    if image.mode in ('RGB', 'RGBA') and re.search(';16[BLN]', str(getattr(image, 'tile', ''))):
        # Pillow would keep only the high byte of 16-bit color.
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
        if pixels is None:
            raise ValueError('its 16-bit pixels are corrupt')
        return stretch_to_8_bits(pixels[..., ::-1])
    ImageOps.exif_transpose(image, in_place=True)
    return convert_to_8_bits(image)


def _describe_error(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return 'the file is missing'
    if isinstance(error, Image.UnidentifiedImageError):
        return 'unreadable: not a JPEG, PNG, BMP, TIFF or WebP image'
    return f'unreadable: {get_error_summary(error)}'
