"""The losses as modules with the signature that mmpretrain's heads call.

`avg_factor` replaces the batch size as the divisor of a loss, as in mmpretrain's own losses.
"""

import torch
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mucg_plugin.models.heads import (
    batch_hard_triplet_loss,
    modality_consistency_loss,
    weighted_identification_loss,
)
from mucg_plugin.utils.errors import MUCGError, require_in_range


class _BaseLoss(nn.Module):
    def __init__(self, loss_weight: float) -> None:
        super().__init__()
        require_in_range(0, loss_weight=loss_weight)
        self.loss_weight = loss_weight

    def forward(
        self, outputs: Tensor, labels: Tensor, *, avg_factor: float | None = None, **kwargs: Tensor
    ) -> Tensor:
        """Return the scalar loss of (samples, channels) `outputs` and (samples,) class indices."""
        if labels.ndim != 1:
            raise MUCGError(
                f'{type(self).__name__} needs one class index per sample, not labels of shape '
                f'{tuple(labels.shape)}. Disable batch augmentations such as Mixup.'
            )
        scale = len(labels) / avg_factor if avg_factor else 1
        return self.loss_weight * scale * self.compute_mean_loss(outputs, labels, **kwargs)

    def compute_mean_loss(self, outputs: Tensor, labels: Tensor, /) -> Tensor:
        raise NotImplementedError


@MODELS.register_module()
class WeightedIdentificationLoss(_BaseLoss):
    """`weighted_identification_loss` of logits. The keyword `weight` is the confidence, default 1.

    Args:
        loss_weight: The factor on the loss.
        threshold: The confidence at or below which a sample uses negative learning, or None.
        label_smoothing: The fraction of the target that is spread over all classes.
    """

    def __init__(
        self, loss_weight: float = 1.0, threshold: float | None = 0.1, label_smoothing: float = 0.0
    ) -> None:
        super().__init__(loss_weight)
        require_in_range(0, 1, threshold=threshold or 0, label_smoothing=label_smoothing)
        self.threshold = threshold
        self.label_smoothing = label_smoothing

    def compute_mean_loss(
        self, logits: Tensor, labels: Tensor, weight: Tensor | None = None
    ) -> Tensor:
        confidence = torch.ones_like(labels) if weight is None else weight
        return weighted_identification_loss(
            logits, labels, confidence, self.threshold, self.label_smoothing
        )


@MODELS.register_module()
class BatchHardTripletLoss(_BaseLoss):
    """`batch_hard_triplet_loss` of features, which a `ClsHead` passes on unchanged."""

    def __init__(self, loss_weight: float = 1.0, margin: float = 0.3) -> None:
        super().__init__(loss_weight)
        require_in_range(0, margin=margin)
        self.margin = margin

    def compute_mean_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        return batch_hard_triplet_loss(features, labels, self.margin)


@MODELS.register_module()
class ModalityConsistencyLoss(_BaseLoss):
    """`modality_consistency_loss` between the two halves of a batch, one per modality.

    Raises:
        MUCGError: In `forward`, if the halves do not have the same label sequence.
    """

    def __init__(
        self, loss_weight: float = 1.0, centers: bool = True, squared: bool = True
    ) -> None:
        super().__init__(loss_weight)
        self.centers = centers
        self.squared = squared

    def compute_mean_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        visible_labels, infrared_labels = labels.tensor_split(2)
        if not visible_labels.equal(infrared_labels):
            raise MUCGError(
                'ModalityConsistencyLoss needs a visible and an infrared half with the same '
                f'labels, not {visible_labels.tolist()} and {infrared_labels.tolist()}.'
            )
        visible, infrared = features.tensor_split(2)
        return modality_consistency_loss(
            visible, infrared, visible_labels, self.centers, self.squared
        )
