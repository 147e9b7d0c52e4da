"""Converts the inputs of `VIReIDInferencer` to 8-bit RGB arrays."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from mucg_plugin.datasets.discovery import check_path_encoding, find_images
from mucg_plugin.datasets.image_io import (
    convert_to_8_bits,
    read_frame,
    read_image,
    resize_image,
    stretch_to_8_bits,
)
from mucg_plugin.utils.errors import MUCGError, get_error_summary
from mucg_plugin.utils.hardware import get_cpu_count_per_rank

type Box = tuple[int, ...]  # left, top, right and bottom; the last two are exclusive
type Source = str | Path | np.ndarray | Tensor | Image.Image | Crop
type Inputs = Source | Sequence[Source]

# Anything smaller or more elongated is an empty crop or a feature vector.
_MIN_SIDE = 4
_MAX_ASPECT_RATIO = 20


@dataclass(frozen=True, eq=False)
class Crop:
    """The part of a frame that a box covers."""

    frame: Any  # a Source other than a Crop
    box: Box


def list_inputs(inputs: Inputs, boxes: Any = None) -> list[Source]:
    """Expand a directory, a batch, a single image, or a frame with `boxes`, to a list of images.

    Raises:
        MUCGError: If there is no image, an item has an unsupported type, a path is not UTF-8, or
            `boxes` is invalid.
    """
    sources: list[Source]
    if isinstance(inputs, str | os.PathLike):
        path = Path(inputs)
        sources = [str(path / name) for name in find_images(path)] if path.is_dir() else [inputs]
    elif isinstance(inputs, np.ndarray | Tensor):
        sources = list(inputs) if inputs.ndim == 4 else [inputs]
    elif isinstance(inputs, Iterable) and not isinstance(inputs, bytes):
        sources = list(inputs)
    else:
        sources = [inputs]
    if not sources:
        raise MUCGError(f'There are no images in {inputs}.')
    for source in sources:
        if isinstance(source, str | os.PathLike):
            check_path_encoding(source)
        elif not isinstance(source, np.ndarray | Tensor | Image.Image | Crop):
            raise MUCGError(
                'An image must be a path, a Pillow image, an array or a tensor, '
                f'not {type(source).__name__}.'
            )
    if boxes is None:
        return sources
    if len(sources) != 1:
        raise MUCGError(f'boxes needs one frame, not {len(sources)} images.')
    return [Crop(sources[0], box) for box in _convert_boxes(boxes)]


def convert_features(inputs: Any, channel_count: int) -> Tensor | None:
    """Return `inputs` as L2-normalized (features, channels) rows, or None if it has images.

    Features are a vector, a list of vectors, or a float matrix with `channel_count` columns.

    Raises:
        MUCGError: If a vector has another length, is not finite, or is zero.
    """
    match inputs:
        case np.ndarray(ndim=1) | Tensor(ndim=1):
            vectors: Any = [inputs]
        case [np.ndarray(ndim=1) | Tensor(ndim=1), *_]:
            vectors = inputs
        case np.ndarray() | Tensor() if inputs.shape[1:] == (channel_count,):
            if 'float' not in str(inputs.dtype):
                return None
            vectors = inputs
        case _:
            return None
    features = torch.empty(len(vectors), channel_count)
    for index, vector in enumerate(vectors):
        if (shape := tuple(np.shape(vector))) != (channel_count,):
            raise MUCGError(f'A feature must have the shape ({channel_count},), not {shape}.')
        features[index] = torch.asarray(vector, copy=True, requires_grad=False)
    if not (features.isfinite().all() and features.any(1).all()):
        raise MUCGError('A feature must be finite and not zero.')
    return F.normalize(features)


def clip_box(box: Box, width: int, height: int) -> Box | None:
    """Return the part of `box` inside a frame, or None if it is empty."""
    left, top, right, bottom = np.clip(box, 0, (width, height, width, height)).tolist()
    return (left, top, right, bottom) if left < right and top < bottom else None


def load_inputs(sources: Sequence[Source], size: tuple[int, int]) -> np.ndarray:
    """Return the stacked results of `load_input`, decoding each frame once."""
    frames = {id(source.frame): source.frame for source in sources if isinstance(source, Crop)}
    with ThreadPoolExecutor(get_cpu_count_per_rank()) as pool:
        decoded = dict(zip(frames, pool.map(_decode_frame, frames.values()), strict=True))

        def load_image(source: Source) -> np.ndarray:
            if isinstance(source, Crop):
                return _load_crop(decoded[id(source.frame)], source.box, size)
            return load_input(source, size)

        return np.stack([*pool.map(load_image, sources)])


def load_input(source: Source, size: tuple[int, int]) -> np.ndarray:
    """Return one image as a (*size, 3) 8-bit RGB array.

    An array or tensor is (height, width) or (height, width, channels), with 1, 3 or 4 channels.
    A tensor may also be (1 or 3, height, width). Floats from 0 to 1 are multiplied by 255, and
    whole numbers from 0 to 255 are kept. uint16 values, and grayscale values beyond 255, are
    stretched like a 16-bit file.

    Raises:
        MUCGError: If `source` is unreadable, or has another shape or value range.
    """
    if isinstance(source, str | os.PathLike):
        return read_image(source, size)
    if isinstance(source, Crop):
        return _load_crop(_decode_frame(source.frame), source.box, size)
    if isinstance(source, Image.Image):
        return resize_image(_convert_pillow_image(source), size)
    return resize_image(_convert_pixels(_convert_array(source)), size)


def _convert_boxes(boxes: Any) -> list[Box]:
    description = 'boxes must have one row of left, top, right and bottom per box, in pixels'
    try:
        array = np.asarray(boxes.tolist() if isinstance(boxes, Tensor) else boxes, float)
    except (TypeError, ValueError) as error:
        raise MUCGError(f'{description}: {get_error_summary(error)}') from error
    if not array.size:
        return []
    if array.ndim != 2 or array.shape[1] < 4:
        raise MUCGError(f'{description}, not the shape {array.shape}.')
    for box in array[:, :4]:
        if not (np.abs(box) < 2**31).all() or (box[2:] <= box[:2]).any() or np.abs(box).max() <= 1:
            raise MUCGError(f'{description}, not {box.tolist()}.')
    return [tuple(box) for box in array[:, :4].round().astype(int).tolist()]


def _decode_frame(frame: Any) -> np.ndarray:
    """Return the pixels in their original range: each crop is converted like a file of its own."""
    if isinstance(frame, str | os.PathLike):
        return np.asarray(read_frame(Path(frame)))
    if isinstance(frame, Image.Image):
        is_sensor_data = frame.mode.startswith(('I', 'F'))
        return np.asarray(frame if is_sensor_data else _convert_pillow_image(frame))
    return _convert_array(frame)


def _load_crop(frame: np.ndarray, box: Box, size: tuple[int, int]) -> np.ndarray:
    height, width = frame.shape[:2]
    if not (clipped := clip_box(box, width, height)):
        raise MUCGError(f'The box {box} covers no pixel of its frame of {width}x{height} pixels.')
    left, top, right, bottom = clipped
    return resize_image(_convert_pixels(frame[top:bottom, left:right]), size)


def _convert_pillow_image(image: Image.Image) -> Image.Image:
    _check_size(image.height, image.width)
    try:
        return convert_to_8_bits(ImageOps.exif_transpose(image))
    except (OSError, ValueError) as error:
        raise MUCGError(f'Cannot read the Pillow image: {get_error_summary(error)}') from error


def _convert_array(source: np.ndarray | Tensor) -> np.ndarray:
    """Return a (height, width) or (height, width, 3) array."""
    pixels = _convert_tensor(source) if isinstance(source, Tensor) else source
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise MUCGError(
            f'An image array must be (height, width) or (height, width, 3), not {pixels.shape}.'
        )
    _check_size(*pixels.shape[:2])
    if pixels.ndim == 3:
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3]
    return pixels


def _check_size(height: int, width: int) -> None:
    if min(height, width) < max(_MIN_SIDE, max(height, width) / _MAX_ASPECT_RATIO):
        raise MUCGError(
            f'An image must be at least {_MIN_SIDE} pixels on each side, with an aspect ratio of '
            f'at most {_MAX_ASPECT_RATIO}, not height={height} and width={width}.'
        )


def _convert_tensor(tensor: Tensor) -> np.ndarray:
    if tensor.ndim == 3 and len(tensor) in (1, 3):
        tensor = tensor.permute(1, 2, 0)
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)


def _convert_pixels(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype == np.uint8:
        return Image.fromarray(pixels)
    if pixels.dtype.kind not in 'uif':
        raise MUCGError(f'An image array must have an integer or float dtype, not {pixels.dtype}.')
    finite = pixels[np.isfinite(pixels)]
    low, high = pixels.min(), pixels.max()  # NaN fails each comparison below
    is_uint16 = pixels.dtype.kind == 'u' and pixels.itemsize == 2
    if is_uint16 or (pixels.ndim == 2 and (finite > 255).any()):
        return stretch_to_8_bits(pixels)
    if pixels.dtype.kind == 'f' and low >= 0 and high <= 1:
        return Image.fromarray((pixels.astype(np.float32) * 255).round().astype(np.uint8))
    if low >= 0 and high <= 255 and (pixels == pixels.round()).all():
        return Image.fromarray(pixels.astype(np.uint8))
    raise MUCGError(
        f'The scale of a {pixels.dtype} image array with values from {low:.4g} to {high:.4g} is '
        'ambiguous. Pass pixels as uint8, uint16, or floats from 0 to 1.'
    )
