"""Clustering of infrared images, and labels by majority within a cluster."""

import torch
from scipy import sparse
from torch import Tensor

from mucg_plugin.utils.k_reciprocal import compute_jaccard_distance, encode_k_reciprocal

_BLOCK_SIZE = 256


def cluster_features(features: Tensor, k1: int, k2: int, eps: float, min_samples: int) -> Tensor:
    """Run DBSCAN on k-reciprocal Jaccard distances.

    Args:
        features: (images, channels), of unit length.
        k1: The neighborhood size of the encoding.
        k2: The neighborhood size of its query expansion.
        eps: DBSCAN's distance threshold.
        min_samples: DBSCAN's minimum neighborhood of a core point.

    Returns:
        (images,) cluster indices on the CPU, with -1 for outliers.
    """
    from sklearn.cluster import DBSCAN

    encoding, _ = encode_k_reciprocal(features, k1, k2)
    columns, blocks = encoding.tocsc(), []
    for start in range(0, len(features), _BLOCK_SIZE):
        distance = compute_jaccard_distance(encoding[start : start + _BLOCK_SIZE], columns)
        # Only the pairs within eps are stored, and a stored distance must not be zero.
        blocks.append(sparse.csr_matrix((distance <= eps) * (eps / 2)))
    clustering = DBSCAN(eps, min_samples=min_samples, metric='precomputed')
    return torch.from_numpy(clustering.fit_predict(sparse.vstack(blocks)))


def compute_majority_labels(labels: Tensor, clusters: Tensor) -> Tensor:
    """Replace each of (images,) `labels` with its cluster's mode. Outliers keep their label."""
    majority = labels.clone()
    for cluster in range(int(clusters.max()) + 1):
        is_member = clusters == cluster
        majority[is_member] = labels[is_member].mode().values
    return majority
