"""Modality consistency loss (Eq. 10 to 12)."""

import torch
from mmpretrain.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mucg_plugin.models.heads.inputs import HeadInputs
from mucg_plugin.utils.errors import require_in_range


def modality_consistency_loss(
    visible: Tensor, infrared: Tensor, labels: Tensor, centers: bool = True, squared: bool = True
) -> Tensor:
    """Return the mean distance between the L2-normalized features of two modalities, a scalar.

    Args:
        visible: (pairs, channels) features.
        infrared: (pairs, channels) features.
        labels: (pairs,) labels, shared by `visible[i]` and `infrared[i]`.
        centers: Whether to compare per-identity centers (Eq. 12) instead of pairs (Eq. 10).
        squared: Whether to square the Euclidean distance.
    """
    differences = F.normalize(visible) - F.normalize(infrared)
    weights = torch.ones_like(differences[:, 0])
    if centers:
        is_same_label = (labels[:, None] == labels).to(differences.dtype)
        weights = 1 / is_same_label.sum(1)  # each identity has a total weight of 1
        # The difference of the centers equals the mean of the differences.
        differences = weights[:, None] * (is_same_label @ differences)
    distances = differences.square().sum(1) if squared else differences.norm(dim=1)
    return (weights * distances).sum() / weights.sum().clamp(min=1)


@MODELS.register_module()
class MCLHead(nn.Module):
    """Applies `modality_consistency_loss` to the global feature after the BNNeck.

    Args:
        loss_weight: The paper's lambda_MCL.
        centers: Whether to compare per-identity centers instead of pairs.
        squared: Whether to square the norm of Eq. 12, as the linear-kernel MMD does.
    """

    supports_compile = True

    def __init__(
        self, loss_weight: float = 5.0, centers: bool = True, squared: bool = True
    ) -> None:
        super().__init__()
        require_in_range(0, loss_weight=loss_weight)
        self.loss_weight = loss_weight
        self.centers = centers
        self.squared = squared

    def loss(self, inputs: HeadInputs) -> dict[str, Tensor]:
        """Return `loss_mcl`, or no loss if the batch has no infrared samples."""
        if not inputs.num_infrared:
            return {}
        features, labels = inputs.embedded[:, 0], inputs.labels[inputs.infrared]
        loss = modality_consistency_loss(
            features[inputs.visible], features[inputs.infrared], labels, self.centers, self.squared
        )
        return {'loss_mcl': self.loss_weight * loss}
