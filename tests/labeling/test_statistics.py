import pytest
import torch

from mucg_plugin.labeling.statistics import compute_label_accuracy, compute_label_statistics
from mucg_plugin.structures.pseudo_labels import NO_LABEL, PseudoLabels


def test_label_statistics_exclude_unlabeled_images():
    state = PseudoLabels(torch.tensor([0, 0, 1, 1, NO_LABEL]), torch.zeros(5, dtype=torch.bool))
    state.confidence[0] = 0.2
    expected = {
        'smallest_class': 0,
        'largest_class': 2,
        'empty_classes': 2,
        'class_diversity': 0.5,
        'unlabelled_share': 0.2,
        'confident_share': 0.6,
    }
    assert compute_label_statistics(state, 4) == pytest.approx(expected)


def test_label_accuracy_with_unknown_identities():
    labels = torch.tensor([0, 1, NO_LABEL, NO_LABEL, 1])
    ground_truth = torch.tensor([0, 1, 1, NO_LABEL, NO_LABEL])
    confidence = torch.tensor([0.9, 0.8, 0.1, 0.2, 0.5])
    expected = {
        'accuracy': 3 / 5,
        'precision': 2 / 3,
        'confidence_auc': 5 / 6,
        'strangers_found': 1 / 2,
        'known_rejected': 1 / 3,
    }
    assert compute_label_accuracy(labels, confidence, ground_truth) == pytest.approx(expected)
