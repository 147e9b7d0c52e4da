"""Weighted identification loss (Eq. 7 to 9)."""

import torch
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mucg_plugin.models.heads.inputs import HeadInputs
from mucg_plugin.utils.errors import require_in_range


def weighted_identification_loss(
    logits: Tensor,
    labels: Tensor,
    confidence: Tensor,
    threshold: float | None = 0.1,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the mean confidence-weighted cross-entropy with negative learning (Eq. 8), a scalar.

    With p as the probability of its label, a sample's loss is `-confidence * log(p)` if
    `confidence > threshold`, and `-log(1 - p)` otherwise. The latter is computed from the other
    classes' logits, so it is finite when p rounds to 1.

    Args:
        logits: (samples, classes).
        labels: (samples,) class indices.
        confidence: (samples,) values from 0 to 1.
        threshold: The paper's tau. None disables negative learning (Eq. 7).
        label_smoothing: As in `F.cross_entropy`. It does not apply to negative learning.
    """
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    log_p = logits.log_softmax(1)
    log_likelihood = log_p.gather(1, labels[:, None])[:, 0]
    if label_smoothing:
        log_likelihood = log_likelihood.lerp(log_p.mean(1), label_smoothing)
    losses = -confidence * log_likelihood
    if threshold is not None:
        log_not_p = log_p.scatter(1, labels[:, None], -torch.inf).logsumexp(1)
        losses = torch.where(confidence > threshold, losses, -log_not_p)
    return losses.sum() / max(len(losses), 1)


@MODELS.register_module()
class WILHead(nn.Module):
    """Applies `weighted_identification_loss` to the logits of all parts, and averages over parts.

    Args:
        loss_weight: The paper's lambda_WIL, for infrared samples and intermediate features.
        visible_weight: The factor for visible samples. In Eq. 14 it equals `loss_weight`.
        threshold: The paper's tau. None disables negative learning.
        label_smoothing: The fraction of the target that is spread over all classes.
    """

    supports_compile = True

    def __init__(
        self,
        loss_weight: float = 0.1,
        visible_weight: float = 1.0,
        threshold: float | None = 0.1,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        require_in_range(0, loss_weight=loss_weight, visible_weight=visible_weight)
        if threshold is not None:
            require_in_range(0, 1, threshold=threshold)
        require_in_range(0, 1, label_smoothing=label_smoothing)
        self.label_smoothing = label_smoothing
        self.loss_weight = loss_weight
        self.visible_weight = visible_weight
        self.threshold = threshold

    def loss(self, inputs: HeadInputs) -> dict[str, Tensor]:
        """Return `loss_id_visible`, `loss_id_infrared` and `loss_id_mixed`, except empty groups."""
        part_count = inputs.logits.shape[1]
        sample_groups = {
            'visible': (inputs.visible, self.visible_weight),
            'infrared': (inputs.infrared, self.loss_weight),
            'mixed': (inputs.mixed, self.loss_weight),
        }
        return {
            f'loss_id_{group_name}': weight
            * weighted_identification_loss(
                inputs.logits[samples].flatten(0, 1),
                inputs.labels[samples].repeat_interleave(part_count),
                inputs.confidence[samples].repeat_interleave(part_count),
                self.threshold,
                self.label_smoothing,
            )
            for group_name, (samples, weight) in sample_groups.items()
            if samples.start < samples.stop
        }
