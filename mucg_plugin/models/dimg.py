"""Dynamic intermediate modality generation (Eq. 3 and 4)."""

import torch
from mmengine.model import BaseModule
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mucg_plugin.models.embedder import compute_channels_last_mean
from mucg_plugin.utils.errors import MUCGError, require_integer

_DEFAULT_STAGE = 3


def compute_pooled_depthwise_conv(maps: Tensor, kernel: Tensor) -> Tensor:
    """Return the (batch, channels) spatial mean of a zero-padded depthwise convolution.

    Both operations are linear, so the convolution is not computed: each pixel is weighted by the
    sum of the kernel taps that read it.

    Args:
        maps: (batch, channels, height, width).
        kernel: (channels, size, size), with an odd size.
    """
    height, width = maps.shape[2:]
    with torch.autocast(maps.device.type, enabled=False):
        weights = _build_tap_mask(height, kernel) @ kernel @ _build_tap_mask(width, kernel).T
    weights = weights[None].to(maps.dtype).contiguous(memory_format=torch.channels_last)
    return compute_channels_last_mean(maps * weights, (1, 2)).to(kernel.dtype)


def _build_tap_mask(length: int, kernel: Tensor) -> Tensor:
    """Return a (length, size) mask that is 1 where a tap reads a pixel for some output position."""
    size = kernel.shape[-1]
    pixel, tap = (torch.arange(n, device=kernel.device) for n in (length, size))
    output = pixel[:, None] - tap + size // 2
    return ((output >= 0) & (output < length)).to(kernel.dtype)


@MODELS.register_module()
class DIMGNeck(BaseModule):
    """Interpolates each pair of visible and infrared feature maps, with a learned weight.

    Args:
        stage_channels: The channel counts after the stem and each stage. The model supplies them.
        after_stage: The stage whose output is interpolated; 0 is the stem. For a backbone that
            runs as one stage, the default selects its final output.
        kernel_size: The size of the depthwise convolution kernel.
        reduction: The ratio of input channels to hidden units in the MLP.
        bounded: Whether to standardize the two modality scores over the batch. Otherwise the weight
            saturates at the visible modality, whose ground-truth labels give a lower loss.

    Raises:
        MUCGError: If `after_stage` or `reduction` is out of range, or `kernel_size` is even.
    """

    def __init__(
        self,
        stage_channels: list[int],
        after_stage: int = _DEFAULT_STAGE,
        kernel_size: int = 63,
        reduction: int = 4,
        bounded: bool = True,
    ) -> None:
        super().__init__()
        require_integer(0, after_stage=after_stage)
        require_integer(1, kernel_size=kernel_size, reduction=reduction)
        stage_count = len(stage_channels) - 1
        self.after_stage = 1 if (stage_count, after_stage) == (1, _DEFAULT_STAGE) else after_stage
        if self.after_stage > stage_count:
            raise MUCGError(
                f'DIMG after_stage={after_stage} is impossible: the backbone runs as '
                f'{stage_count} stage(s).'
            )
        if kernel_size % 2 == 0:
            raise MUCGError(f'DIMG kernel_size={kernel_size} must be odd.')
        channels = stage_channels[self.after_stage]
        if reduction > channels:
            raise MUCGError(
                f'DIMG reduction={reduction} exceeds the {channels} channels at '
                f'after_stage={after_stage}.'
            )
        bound = 1 / kernel_size  # nn.Conv2d's default initialization
        self.kernel = nn.Parameter(
            torch.empty(channels, kernel_size, kernel_size).uniform_(-bound, bound)
        )
        self.mlp = nn.Sequential(
            nn.Linear(channels, channels // reduction),
            nn.ReLU(),
            nn.Linear(channels // reduction, 2),
            nn.BatchNorm1d(2, affine=False, track_running_stats=False)
            if bounded
            else nn.Identity(),
        )

    def forward(self, visible: Tensor, infrared: Tensor) -> tuple[Tensor, Tensor]:
        """Interpolate (pairs, channels, height, width) feature maps.

        Returns:
            The intermediate feature maps, of the same shape, and the (pairs,) visible weights.
        """
        pooled = compute_pooled_depthwise_conv(
            visible + infrared, self.kernel
        )  # linear, so add first
        with torch.autocast(visible.device.type, enabled=False):
            visible_weight = self.mlp(pooled).softmax(1)[:, 0]
        weight = visible_weight.to(visible.dtype)[:, None, None, None]
        return torch.lerp(infrared, visible, weight), visible_weight
