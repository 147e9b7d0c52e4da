"""Selection of the infrared images that a user annotates or audits."""

import heapq

import numpy as np
from torch import Tensor

from mucg_plugin.structures.pseudo_labels import NO_LABEL, InfraredPredictions, PseudoLabels
from mucg_plugin.utils.knn import search_knn

_NEIGHBOR_COUNT = 20


def select_for_annotation(
    state: PseudoLabels, predictions: InfraredPredictions, count: int
) -> list[int]:
    """Greedily select the images whose nearest neighbors have the largest total uncertainty.

    A selection reduces the uncertainty of its neighbors, so the result covers many clusters.

    Args:
        state: The current labels. Annotated images are never selected.
        predictions: Features and logits, on the CPU.
        count: The maximum number of images to select.

    Returns:
        Indices of infrared images, in order of selection.
    """
    logits, features = predictions.logits, predictions.features
    label_logits = logits.gather(1, state.labels.clamp(min=0)[:, None])[:, 0]
    uncertainty = 1 - (label_logits - logits.logsumexp(1)).exp() * state.confidence
    _, neighbors = search_knn(features, features, _NEIGHBOR_COUNT)
    uncertainty[neighbors[state.is_annotated]] = 0
    candidates = (~state.is_annotated).nonzero()[:, 0]
    gains = uncertainty[neighbors[candidates]].double().sum(1)
    queue = list(zip((-gains).tolist(), candidates.tolist(), strict=True))
    heapq.heapify(queue)
    # NumPy has much less overhead per call than PyTorch, and the loop is only such overhead.
    remaining, neighbor_indices = uncertainty.double().numpy(), neighbors.numpy()
    selected: list[int] = []
    while queue and len(selected) < count:
        _, index = heapq.heappop(queue)
        # Lazy evaluation: gains only decrease, so a stale gain in the queue is an upper bound.
        gain = float(remaining[neighbor_indices[index]].sum())
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, index))
        else:
            selected.append(index)
            remaining[neighbor_indices[index]] *= 0.1
    return selected


def find_pseudo_labeled(state: PseudoLabels) -> Tensor:
    """Return an (images,) mask of the images that are neither annotated nor rejected."""
    return ~state.is_annotated & (state.labels != NO_LABEL)


def sample_for_audit(state: PseudoLabels, count: int, seed: int) -> list[int]:
    """Return the indices of up to `count` pseudo-labeled images, sampled uniformly.

    With the same `seed`, a larger sample starts with the smaller one.
    """
    indices = np.random.default_rng(seed).permutation(len(state.labels))
    return indices[find_pseudo_labeled(state).numpy()[indices]][:count].tolist()
