from unittest.mock import patch

import pytest
import torch
from clustered_predictions import make_clustered_predictions
from mmengine.logging import MMLogger
from torch.nn import functional as F

from mucg_plugin.hooks import (
    ClusterLabelingHook,
    GMMConfidenceHook,
    NeighborVotingHook,
    OpenSetRejectionHook,
    OTLabelingHook,
)
from mucg_plugin.structures.pseudo_labels import NO_LABEL, InfraredPredictions, PseudoLabels


def make_inputs(labels, logits):
    state = PseudoLabels(torch.tensor(labels), torch.zeros(len(labels), dtype=torch.bool))
    return state, InfraredPredictions(torch.eye(len(labels)), torch.tensor(logits))


def test_voting_hook_replaces_logits():
    state, predictions, ground_truth = make_clustered_predictions()
    NeighborVotingHook().update(state, predictions)
    assert predictions.logits.argmax(1).equal(ground_truth)


@pytest.mark.parametrize(('balance', 'expected'), [(None, [0, 0, 1, 1]), (0.01, [0, 0, 0, 1])])
def test_ot_hook_assigns_labels_according_to_balance(balance, expected):
    state, predictions = make_inputs([1, 1, 0, 0], [[3.0, 0], [2, 0], [1, 0], [0, 1]])
    OTLabelingHook(balance=balance).update(state, predictions)
    assert state.labels.tolist() == expected


def test_ot_hook_warns_at_iteration_limit():
    state, predictions = make_inputs([0, 0, 0, 0], [[9.0, 0], [8, 0], [7, 0], [6, 0]])
    with patch.object(MMLogger, 'warning') as warning:
        OTLabelingHook(max_iterations=1).update(state, predictions)
    assert 'max_iterations=1' in warning.call_args.args[0]


def test_open_set_hook_clears_labels_below_min_fit():
    state, predictions = make_inputs([0, 0, 0, 1], [[10.0, 0], [9, 0], [4, 1], [0, 4]])
    OpenSetRejectionHook().update(state, predictions)
    assert state.labels.tolist() == [0, 0, NO_LABEL, 1]
    assert state.confidence.tolist() == pytest.approx([1, 0.9, 0, 1])


def test_gmm_hook_gives_zero_confidence_to_high_loss_and_unlabeled_images():
    state, predictions = make_inputs([NO_LABEL, 0, 1, 0], [[5.0, 0]] * 4)
    GMMConfidenceHook().update(state, predictions)
    assert state.confidence.tolist() == pytest.approx([0, 1, 0, 1], abs=1e-3)
    assert state.diagnostics['mixture_clean_weight'] == pytest.approx(2 / 3)


def test_cluster_hook_corrects_only_low_confidence_labels():
    state, predictions, ground_truth = make_clustered_predictions()
    predictions.logits = 5.0 * F.one_hot(ground_truth)
    state.confidence = (state.labels == ground_truth).float()
    state.confidence[0] = 1  # misclassified as 1
    ClusterLabelingHook(k1=10).update(state, predictions)
    assert state.labels.tolist() == [1, *ground_truth[1:].tolist()]
