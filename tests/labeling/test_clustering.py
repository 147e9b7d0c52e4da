import torch
from clustered_predictions import make_clustered_predictions

from mucg_plugin.labeling import clustering
from mucg_plugin.labeling.clustering import cluster_features, compute_majority_labels


def test_clusters_equal_identities_across_blocks(monkeypatch):
    monkeypatch.setattr(clustering, '_BLOCK_SIZE', 10)
    _, predictions, ground_truth = make_clustered_predictions()
    clusters = cluster_features(predictions.features, k1=10, k2=6, eps=0.5, min_samples=4)
    assert clusters.equal(ground_truth)


def test_majority_replaces_labels_except_for_outliers():
    labels = torch.tensor([5, 5, 7, 2, 3, 3, 8, 9])
    clusters = torch.tensor([0, 0, 0, 1, 1, 1, -1, -1])
    assert compute_majority_labels(labels, clusters).tolist() == [5, 5, 5, 3, 3, 3, 8, 9]
