import pytest
import torch
from torch.nn import functional as F

from mucg_plugin.models import heads


@pytest.mark.parametrize(
    ('positive_confidence', 'negative_class', 'distance_difference'),
    [(1, 1, 4 - 1), (1, 0, 2.5 - 50), (0, 1, 0 - 2.5), (0, 0, 1 - 4)],
)
def test_loss_equals_dart_for_each_pair_noise_case(
    positive_confidence, negative_class, distance_difference
):
    # 1-D features: an anchor, its positive, a low-confidence negative, a distant confident one.
    # If the positive has low confidence, the only confident positive is the anchor itself.
    pooled = torch.tensor([0.0, 4, -1, -50]).view(4, 1, 1).requires_grad_()
    logits = F.one_hot(torch.tensor([0, 0, negative_class, 2]))[:, None].float()
    confidence = torch.tensor([1.0, positive_confidence, 0, 1])
    inputs = heads.HeadInputs(pooled, pooled, logits, torch.tensor([0, 0, 1, 2]), confidence, 2, 2)
    # The other anchors: the distant sample is its own positive, and sample 1 pairs with sample 0.
    other_differences = [0 - 49] + [4 - 5 if negative_class else 4.5 - 54] * positive_confidence
    expected = 100 + (distance_difference + sum(other_differences)) / (1 + len(other_differences))
    for seed in range(10):
        torch.manual_seed(seed)
        loss = heads.CorrectedTripletHead(margin=100).loss(inputs)['loss_triplet']
        assert loss.item() == pytest.approx(expected, abs=0.01)
