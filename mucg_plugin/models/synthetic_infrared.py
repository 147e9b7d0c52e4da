"""Synthetic infrared images, which keep the ground-truth labels of their visible sources."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_WAVE_COUNT, _MAX_AMPLITUDE, _FREQUENCY_STD = 4, 0.12, 5.0
_MIN_SIGMA, _MAX_SIGMA, _BLUR_RADIUS = 0.1, 1.5, 6
_MAX_NOISE_STD = 0.03


def synthesize_infrared(images: Tensor) -> Tensor:
    """Simulate a different random single-channel sensor for each RGB image.

    Clothing color is a poor predictor of infrared brightness, so brightness is a random smooth
    function of color, followed by a random gamma, Gaussian blur and noise.

    Args:
        images: (batch, 3, height, width), with values from 0 to 255.

    Returns:
        (batch, 1, height, width), of the same dtype and range.
    """
    batch_size, _, height, width = images.shape
    colors = images.flatten(2) / 255

    def sample_uniform(low: float, high: float, count: int = 1) -> Tensor:
        return colors.new_empty(batch_size, count, 1).uniform_(low, high)

    weights = F.normalize(colors.new_empty(batch_size, 1, 3).exponential_(), p=1, dim=2)
    frequencies = colors.new_empty(batch_size, _WAVE_COUNT, 3).normal_(0, _FREQUENCY_STD)
    phases = sample_uniform(0, 2 * math.pi, _WAVE_COUNT)
    waves = torch.baddbmm(phases, frequencies, colors).sin_().sum(1, keepdim=True)
    gray = (weights @ colors + sample_uniform(0, _MAX_AMPLITUDE) * waves).clamp_(0, 1)
    gray = gray.pow_(sample_uniform(-1, 1).exp2()).view(batch_size, height, width)
    gray = blur_images(gray, sample_uniform(_MIN_SIGMA, _MAX_SIGMA).flatten())
    gray = gray + sample_uniform(0, _MAX_NOISE_STD) * torch.randn_like(gray)
    return gray.clamp_(0, 1).mul_(255).round_().to(images.dtype)[:, None]


def blur_images(images: Tensor, sigmas: Tensor) -> Tensor:
    """Blur (batch, height, width) images, each with its own Gaussian. Borders are replicated."""
    offsets = torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1, device=images.device)
    kernels = (-0.5 * (offsets / sigmas[:, None]).square()).softmax(1)
    padded = F.pad(images[None], (_BLUR_RADIUS,) * 4, mode='replicate')
    blurred = F.conv2d(padded, kernels[:, None, :, None], groups=len(images))
    return F.conv2d(blurred, kernels[:, None, None, :], groups=len(images))[0]
