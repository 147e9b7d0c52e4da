"""Propagation of logits between similar infrared images.

Matching within a modality is much easier than across modalities. So neighbors mostly share an
identity, and their classification errors partly cancel.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from mucg_plugin.structures.pseudo_labels import InfraredPredictions, PseudoLabels
from mucg_plugin.utils.knn import search_knn

_CLASSES_PER_BLOCK = 128  # classes are independent, so blocks bound the temporary memory


def propagate_logits(
    state: PseudoLabels, predictions: InfraredPredictions, max_neighbors: int, step_count: int
) -> Tensor:
    """Average the logits over mutual nearest neighbors, `step_count` times.

    At every step, an annotated image votes for its class and against all others. An image that is
    annotated as unknown votes against all classes.

    Args:
        state: Supplies the annotated labels.
        predictions: Supplies the features and the initial logits.
        max_neighbors: The number of neighbors, limited to the number of images per class.
        step_count: The number of iterations.

    Returns:
        (images, classes) logits.
    """
    logits = predictions.logits
    class_count = logits.shape[1]
    graph = build_voting_graph(predictions.features, class_count, max_neighbors)
    magnitude = logits.amax(1).mean()
    annotated_indices = state.is_annotated.nonzero()[:, 0].to(logits.device)
    is_annotated_class = state.labels[state.is_annotated, None] == torch.arange(class_count)
    votes = torch.where(is_annotated_class.to(logits.device), magnitude, -magnitude)
    return average_over_neighbors(logits, graph, step_count, (annotated_indices, votes))


def average_over_neighbors(
    scores: Tensor,
    graph: tuple[Tensor, Tensor],
    step_count: int,
    fixed_rows: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Average (images, classes) `scores` over the neighbors of `build_voting_graph`.

    Before each step, the rows with the indices `fixed_rows[0]` are set to `fixed_rows[1]`.
    """
    averaged = torch.empty_like(scores)
    for start in range(0, scores.shape[1], _CLASSES_PER_BLOCK):
        columns = slice(start, start + _CLASSES_PER_BLOCK)
        block = scores[:, columns].clone()
        for _ in range(step_count):
            if fixed_rows:
                block[fixed_rows[0]] = fixed_rows[1][:, columns]
            block = F.embedding_bag(graph[0], block, per_sample_weights=graph[1], mode='sum')
        averaged[:, columns] = block
    return averaged


def build_voting_graph(
    features: Tensor, class_count: int, max_neighbors: int
) -> tuple[Tensor, Tensor]:
    """Call `build_mutual_knn_graph` with at most as many neighbors as images per class."""
    return build_mutual_knn_graph(
        features, min(max_neighbors, max(len(features) // class_count, 1))
    )


def build_mutual_knn_graph(features: Tensor, neighbor_count: int) -> tuple[Tensor, Tensor]:
    """Return each image's (images, neighbor_count) neighbors, itself first, and their weights.

    The weights sum to 1. A one-sided neighbor, the likeliest to be another identity, has weight 0.
    """
    centered = features - features.mean(0)  # the mean carries no identity
    F.normalize(centered, out=centered)
    _, neighbors = search_knn(centered, centered, neighbor_count)
    indices = torch.arange(len(features), device=features.device)[:, None]
    neighbors[:, :1] = indices  # a duplicate image may have ranked first
    is_mutual = (neighbors[neighbors] == indices[:, :, None]).any(2).float()
    return neighbors, is_mutual / is_mutual.sum(1, keepdim=True)
