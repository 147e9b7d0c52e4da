import torch
from clustered_predictions import make_clustered_predictions
from torch.testing import assert_close

from mucg_plugin.labeling import voting
from mucg_plugin.labeling.voting import build_mutual_knn_graph, propagate_logits
from mucg_plugin.structures.pseudo_labels import NO_LABEL


def test_propagation_corrects_misclassified_images():
    state, predictions, ground_truth = make_clustered_predictions()
    assert propagate_logits(state, predictions, 10, 16).argmax(1).equal(ground_truth)


def test_annotated_label_propagates_through_its_cluster():
    state, predictions, ground_truth = make_clustered_predictions()
    state.is_annotated[1], state.labels[1] = True, 3
    expected = torch.where(ground_truth == 0, 3, ground_truth)
    assert propagate_logits(state, predictions, 10, 16).argmax(1).equal(expected)


def test_image_annotated_as_unknown_makes_its_clusters_logits_negative():
    state, predictions, ground_truth = make_clustered_predictions()
    state.is_annotated[1], state.labels[1] = True, NO_LABEL
    assert (propagate_logits(state, predictions, 10, 16).amax(1) < 0).equal(ground_truth == 0)


def test_class_block_size_does_not_change_logits(monkeypatch):
    state, predictions, _ = make_clustered_predictions()
    state.is_annotated[1] = True
    expected = propagate_logits(state, predictions, 10, 2)
    monkeypatch.setattr(voting, '_CLASSES_PER_BLOCK', 3)
    assert_close(propagate_logits(state, predictions, 10, 2), expected)


def test_non_mutual_neighbor_has_zero_weight():
    features = torch.tensor([[1, 0], [1, 0.1], [1, 0.5]])
    neighbors, weights = build_mutual_knn_graph(torch.cat([features, -features]), 2)
    assert neighbors[:3].tolist() == [[0, 1], [1, 0], [2, 1]]
    assert weights[:3].tolist() == [[0.5, 0.5], [0.5, 0.5], [1, 0]]
