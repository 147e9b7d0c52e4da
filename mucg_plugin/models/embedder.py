"""Pooling of a feature map into global and stripe features (PCB, Sun et al., ECCV 2018)."""

import math

import torch
from mmengine.model import BaseModule
from mmpretrain.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mucg_plugin.utils.errors import require_in_range, require_integer

_GEM_MINIMUM = 1e-6
_GEM_MAX_POWER = 6  # a higher power of _GEM_MINIMUM underflows in float32


def compute_channels_last_mean(maps: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Permute `maps` to (batch, height, width, channels), and return the mean over `dims`.

    `maps.mean` would propagate a channels-first gradient into the channels-last backbone.
    """
    return maps.permute(0, 2, 3, 1).mean(dims)


@MODELS.register_module()
class StripeEmbedder(BaseModule):
    """Pools the feature map and its horizontal stripes, and applies a BNNeck to each part.

    Part 0 is the global feature, and the others are the stripes from top to bottom.

    Args:
        channels: The channel count of the feature map. The model supplies it.
        num_stripes: The number of parts in addition to the global one.
        test_stripes: Whether the test feature includes the stripes.
        gem_power: The exponent of generalized-mean pooling (Radenovic et al., 2018), from 1 to 6,
            which treats negative activations as 0. None selects average pooling.
    """

    def __init__(
        self,
        channels: int,
        num_stripes: int = 3,
        test_stripes: bool = True,
        gem_power: float | None = None,
    ) -> None:
        super().__init__()
        require_integer(0, num_stripes=num_stripes)
        if gem_power is not None:
            require_in_range(1, _GEM_MAX_POWER, gem_power=gem_power)
        self.gem_power = gem_power
        self.num_stripes = num_stripes
        self.test_stripes = test_stripes
        self.shape = (1 + num_stripes, channels)
        self.neck = nn.BatchNorm1d(math.prod(self.shape))  # the BNNecks of all parts, concatenated
        self.neck.bias.requires_grad_(False)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Return (batch, parts, channels) features before and after the BNNeck."""
        if self.gem_power:
            maps = maps.to(self.neck.weight.dtype).clamp(min=_GEM_MINIMUM).pow(self.gem_power)
        row_means = compute_channels_last_mean(maps, (2,)).to(self.neck.weight.dtype)
        height, stripe_count = row_means.shape[1], self.num_stripes
        stripes = [
            row_means[:, n * height // stripe_count : -(-(n + 1) * height // stripe_count)]
            for n in range(stripe_count)
        ]
        pooled = torch.stack([part.mean(1) for part in (row_means, *stripes)], 1)
        if self.gem_power:
            pooled = pooled.pow(1 / self.gem_power)
        return pooled, self.neck(pooled.flatten(1)).view_as(pooled)

    def build_test_feature(self, embedded: Tensor) -> Tensor:
        """Convert (batch, parts, channels) features to L2-normalized (batch, dimension) ones."""
        return F.normalize(embedded.flatten(1) if self.test_stripes else embedded[:, 0])
