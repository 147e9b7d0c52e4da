"""Batch-hard triplet loss (Hermans et al., 2017), the L_TRI of Eq. 13."""

import torch
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mucg_plugin.models.heads.inputs import HeadInputs
from mucg_plugin.utils.errors import MUCGError, require_in_range


def compute_pairwise_distances(features: Tensor) -> Tensor:
    """Return the (samples, samples) Euclidean distances of (samples, channels) features.

    Distances are at least 1e-6, so the gradient is finite for equal features.
    """
    squared_norms = features.square().sum(1)
    return (
        (squared_norms[:, None] + squared_norms - 2 * features @ features.T).clamp(min=1e-12).sqrt()
    )


def batch_hard_triplet_loss(features: Tensor, labels: Tensor, margin: float = 0.3) -> Tensor:
    """Return the mean triplet loss of each sample's farthest positive and nearest negative.

    Args:
        features: (samples, channels).
        labels: (samples,). An anchor without a negative has a loss of 0.
        margin: The triplet margin, in Euclidean distance.

    Returns:
        A scalar.
    """
    distances, is_same_label = compute_pairwise_distances(features), labels[:, None] == labels
    farthest_positive = distances.masked_fill(~is_same_label, 0).amax(1)
    nearest_negative = distances.masked_fill(is_same_label, torch.inf).amin(1)
    return (farthest_positive - nearest_negative + margin).relu().mean()


@MODELS.register_module()
class BatchHardTripletHead(nn.Module):
    """Applies `batch_hard_triplet_loss` to the global feature before the BNNeck.

    Args:
        loss_weight: The factor on the loss.
        margin: The triplet margin, in Euclidean distance.
        rows: The samples that triplets are mined from: 'visible', 'infrared', or 'original' for
            both modalities together.

    Raises:
        MUCGError: If `rows` has another value.
    """

    supports_compile = True

    def __init__(
        self, loss_weight: float = 1.0, margin: float = 0.3, rows: str = 'original'
    ) -> None:
        super().__init__()
        if rows not in ('original', 'visible', 'infrared'):
            raise MUCGError(f'rows={rows!r} must be original, visible or infrared.')
        require_in_range(0, loss_weight=loss_weight, margin=margin)
        self.loss_weight = loss_weight
        self.margin = margin
        self.rows = rows

    def loss(self, inputs: HeadInputs) -> dict[str, Tensor]:
        """Return `loss_triplet`, with the suffix `_visible` or `_infrared` for one modality."""
        samples = getattr(inputs, self.rows)
        loss = batch_hard_triplet_loss(
            inputs.pooled[samples, 0], inputs.labels[samples], self.margin
        )
        name = 'loss_triplet' if self.rows == 'original' else f'loss_triplet_{self.rows}'
        return {name: self.loss_weight * loss}
