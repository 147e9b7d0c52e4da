"""Local contrast normalization, which gives weak and strong edges a similar amplitude."""

import torch
from torch import Tensor

_SIGMA_PER_HEIGHT = 6 / 128
_MIN_CONTRAST = 0.1  # in normalized intensity; limits the amplification of noise


def normalize_local_contrast(images: Tensor) -> Tensor:
    """Standardize each pixel of (batch, channels, height, width) `images` in a Gaussian window."""
    height, width = images.shape[2:]
    rows, columns = (
        _build_blur_matrix(size, _SIGMA_PER_HEIGHT * height, images) for size in (height, width)
    )
    centered = images - rows @ images @ columns.T
    return centered / ((rows @ centered.square() @ columns.T).sqrt() + _MIN_CONTRAST)


def _build_blur_matrix(size: int, sigma: float, like: Tensor) -> Tensor:
    positions = torch.arange(size, device=like.device, dtype=like.dtype) / sigma
    # The bound avoids denormal weights, which are slow on a CPU.
    return (-(positions[:, None] - positions).square() / 2).clamp(min=-30).softmax(1)
