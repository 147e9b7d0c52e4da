"""Input for the tests of the labeling functions and hooks."""

import torch
from torch.nn import functional as F

from mucg_plugin.structures.pseudo_labels import InfraredPredictions, PseudoLabels


def make_clustered_predictions():
    """Return the state, predictions and ground truth of 4 identities with 12 images each.

    The features form one cluster per identity. Every sixth image is misclassified.
    """
    ground_truth = torch.arange(4).repeat_interleave(12)
    predicted = (ground_truth + (torch.arange(48) % 6 == 0)) % 4
    noise = torch.randn(48, 16, generator=torch.Generator().manual_seed(0))
    features = F.normalize(F.one_hot(ground_truth, 16) + 0.05 * noise)
    state = PseudoLabels(predicted, is_annotated=torch.zeros(48, dtype=torch.bool))
    return state, InfraredPredictions(features, 5.0 * F.one_hot(predicted)), ground_truth
