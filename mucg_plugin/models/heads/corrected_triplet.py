"""The triplet loss of DART (Yang et al., CVPR 2022), which DPIS uses."""

import torch
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mucg_plugin.models.heads.inputs import HeadInputs
from mucg_plugin.models.heads.triplet import compute_pairwise_distances
from mucg_plugin.utils.errors import require_in_range


@MODELS.register_module()
class CorrectedTripletHead(nn.Module):
    """A triplet loss that corrects noisy pairs, on the global feature before the BNNeck.

    Each confident anchor gets a random positive and its nearest negative. A low-confidence positive
    is treated as a negative. A low-confidence negative is treated as a positive if its predicted
    class is the anchor's label.

    Args:
        loss_weight: The factor on the loss.
        margin: The triplet margin, in Euclidean distance.
        threshold: A sample is confident if its confidence is at least this value.
    """

    supports_compile = True

    def __init__(
        self, loss_weight: float = 1.0, margin: float = 0.3, threshold: float = 0.5
    ) -> None:
        super().__init__()
        require_in_range(0, loss_weight=loss_weight, margin=margin)
        require_in_range(0, 1, threshold=threshold)
        self.loss_weight = loss_weight
        self.margin = margin
        self.threshold = threshold

    def loss(self, inputs: HeadInputs) -> dict[str, Tensor]:
        """Return `loss_triplet`, averaged over the confident anchors."""
        samples = inputs.original
        labels, is_confident = inputs.labels[samples], inputs.confidence[samples] >= self.threshold
        distances = compute_pairwise_distances(inputs.pooled[samples, 0])
        anchors = torch.arange(len(labels), device=labels.device)
        is_same_label = labels[:, None] == labels
        is_anchor = anchors[:, None] == anchors
        is_positive = is_same_label & ~is_anchor

        def sample_candidate(is_candidate: Tensor) -> Tensor:
            """Return a random candidate's index per anchor, or the anchor's if there is none."""
            return (torch.rand_like(distances) + 2 * is_candidate + is_anchor).argmax(1)

        def find_nearest_candidate(is_candidate: Tensor) -> Tensor:
            return distances.masked_fill(~is_candidate, torch.inf).argmin(1)

        positive, negative = sample_candidate(is_positive), find_nearest_candidate(~is_same_label)
        positive_distance, negative_distance = (
            distances[anchors, positive],
            distances[anchors, negative],
        )
        mean_distance = (positive_distance + negative_distance) / 2
        is_true_positive = is_confident[positive]
        predicted_labels = inputs.logits[samples, 0].argmax(1)
        is_false_negative = ~is_confident[negative] & (predicted_labels[negative] == labels)
        confident_positive_distance = distances[
            anchors, sample_candidate(is_positive & is_confident)
        ]
        confident_negative_distance = distances[
            anchors, find_nearest_candidate(~is_same_label & is_confident)
        ]
        distance_difference = torch.where(
            is_true_positive,
            torch.where(
                is_false_negative,
                mean_distance - confident_negative_distance,
                positive_distance - negative_distance,
            ),
            torch.where(
                is_false_negative,
                negative_distance - positive_distance,
                confident_positive_distance - mean_distance,
            ),
        )
        losses = (distance_difference + self.margin).relu() * is_confident
        return {'loss_triplet': self.loss_weight * losses.sum() / is_confident.sum().clamp(min=1)}
