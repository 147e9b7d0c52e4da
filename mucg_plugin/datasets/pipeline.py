"""The per-image transforms of a training dataset."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.dataset import Compose

from mucg_plugin.utils.errors import MUCGError, get_error_summary

_REQUIREMENT = (
    'The dataset loads, resizes and packs images, and the model normalizes them, so pipeline '
    "must only modify the pixels of 'img'."
)
_MAX_SCALE_REDUCTION = 16  # normalization divides by about 58, or by 255


class ImagePipeline:
    """Applies transforms like MMEngine's `Compose`, and checks that 'img' remains valid.

    Args:
        transforms: Configs or callables.

    Raises:
        MUCGError: If a transform cannot be built.
    """

    def __init__(self, transforms: Sequence[Any] | None) -> None:
        if not isinstance(transforms, list | tuple | None):
            raise MUCGError(f'pipeline must be a list of transforms, not {transforms!r}.')
        self.transforms: list[Any] = []
        for index, transform in enumerate(transforms or ()):
            try:
                self.transforms += Compose([transform]).transforms
            except Exception as error:  # a transform may raise any type
                raise MUCGError(
                    f'Cannot build pipeline[{index}]={transform}: {get_error_summary(error)}'
                ) from error

    def __call__(self, sample: dict[str, Any]) -> dict[str, Any]:
        """Return a transformed copy of `sample`.

        Raises:
            MUCGError: If a transform fails, or 'img' ends with another type, shape or scale.
        """
        original = sample['img']
        result, message = {**sample, 'img': original.copy()}, None
        for index, transform in enumerate(self.transforms):
            name = f'pipeline[{index}] ({type(transform).__name__})'
            try:
                result = transform(result)
            except Exception as error:  # a transform may raise any type
                summary = f'{type(error).__name__}: {get_error_summary(error).rstrip(".")}'
                raise MUCGError(f'{name} failed with {summary}. {_REQUIREMENT}') from error
            # A later transform may undo the change, as a crop does after padding.
            change = _describe_invalid_change(original, result)
            message = change and (message or f'{name} {change}. {_REQUIREMENT}')
        if message:
            raise MUCGError(message)
        return sample | result


def _describe_invalid_change(original: np.ndarray, result: Any) -> str | None:
    if not isinstance(result, dict) or 'img' not in result:
        return "removes 'img'"
    image = result['img']
    if not isinstance(image, np.ndarray):
        return f"converts 'img' to {type(image).__name__}"
    if image.shape != original.shape:
        return f"changes the shape of 'img' from {original.shape} to {image.shape}"
    if image.dtype != np.uint8 and image.max() < original.max() / _MAX_SCALE_REDUCTION:
        return "rescales 'img' from the range 0 to 255"
    return None
