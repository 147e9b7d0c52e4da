"""Per-modality projection of grid features onto the channels that both modalities share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mucg_plugin.models.grid import CELL_COUNT
from mucg_plugin.utils.class_means import compute_class_means

_MAX_OUTPUT_CHANNELS = 128
_EPSILON = 1e-8


class GridProjection(nn.Module):
    """Standardizes each value over its modality, and applies one linear map to every cell.

    `fit` solves a regularized canonical correlation analysis (CCA) between the modalities. All
    cells share the map, so every identity contributes 32 samples to it.

    Args:
        channels: The channel count of the grid.

    Attributes:
        output_channels: The channel count of the output, at most 128.
    """

    mean: Tensor
    scale: Tensor
    weight: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.output_channels = min(channels, _MAX_OUTPUT_CHANNELS)
        self.register_buffer('mean', torch.zeros(2, CELL_COUNT, channels))
        self.register_buffer('scale', torch.ones(2, CELL_COUNT, channels))
        self.register_buffer('weight', torch.eye(channels, self.output_channels).repeat(2, 1, 1))

    def forward(self, grid: Tensor, modality: int, use_batch_statistics: bool = False) -> Tensor:
        """Project a (batch, cells, channels) grid. `modality` is 0 for visible, 1 for infrared."""
        mean, scale = self.mean[modality], self.scale[modality]
        if use_batch_statistics:
            mean, scale = _compute_statistics(grid)
        return ((grid - mean) * scale) @ self.weight[modality]

    def fit(self, grids: Sequence[Tensor], labels: Sequence[Tensor]) -> None:
        """Fit to the visible and the infrared (samples, cells, channels) grids.

        Args:
            grids: One tensor per modality.
            labels: One (samples,) tensor per modality. The visible labels cover all classes from 0.
                A class without infrared samples is paired with its own visible mean.
        """
        class_count = int(labels[0].max()) + 1
        whitening, means = [], []
        for modality, grid in enumerate(grids):
            self.mean[modality], self.scale[modality] = _compute_statistics(grid)
            standardized = (grid - self.mean[modality]).mul_(self.scale[modality]).flatten(1)
            standardized = F.normalize(standardized, out=standardized).view_as(grid)
            means.append(compute_class_means(standardized, labels[modality], class_count))
            variances, axes = torch.linalg.eigh(_compute_covariance(standardized, standardized))
            whitening.append(axes * (variances + variances.mean() + _EPSILON).rsqrt())
        is_paired = torch.isin(torch.arange(class_count, device=labels[1].device), labels[1])
        infrared_means = torch.where(is_paired[:, None, None], means[1], means[0])
        covariance = whitening[0].T @ _compute_covariance(means[0], infrared_means) @ whitening[1]
        left, correlations, right = torch.linalg.svd(covariance)
        weights = (correlations / (correlations[0] + _EPSILON)).sqrt()
        for modality, directions in enumerate((left, right.T)):
            weight = whitening[modality] @ directions * weights
            self.weight[modality] = weight[:, : self.output_channels]


def _compute_statistics(grid: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the inverse deviation, which is bounded for nearly constant values."""
    variance, mean = torch.var_mean(grid, 0, correction=0)
    deviation = (variance + _EPSILON).sqrt()
    return mean, 1 / (deviation + 0.1 * deviation.mean())


def _compute_covariance(first: Tensor, second: Tensor) -> Tensor:
    return first.flatten(0, 1).T @ second.flatten(0, 1) / len(first)
