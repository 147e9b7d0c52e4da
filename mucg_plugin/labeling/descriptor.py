"""Scores of infrared images against visible identities, from the grid of an untrained backbone."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from mucg_plugin.labeling.accuracy_estimate import estimate_label_accuracy
from mucg_plugin.labeling.sampling import select_calibration_images
from mucg_plugin.labeling.sinkhorn import solve_sinkhorn
from mucg_plugin.labeling.voting import average_over_neighbors, build_voting_graph
from mucg_plugin.models.grid import pool_rows
from mucg_plugin.models.grid_projection import GridProjection
from mucg_plugin.models.whitening import ModalityWhitening
from mucg_plugin.structures.pseudo_labels import NO_LABEL, InfraredPredictions, TopScores
from mucg_plugin.utils.class_means import compute_class_means

_ROW_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_NEIGHBOR_COUNT, _VOTING_STEPS, _FOLD_COUNT = 10, 12, 3
_BLOCK_SIZE = 4096
_VIEWS: tuple[Callable[[Tensor], Tensor], ...] = (torch.nn.Flatten(), pool_rows)


def score_descriptors(
    visible: Tensor, visible_labels: Tensor, infrared: Tensor
) -> tuple[InfraredPredictions, TopScores]:
    """Compare each infrared image with the mean descriptor of each visible identity.

    Cells suit similar viewpoints, and row means suit changing ones. The two are mixed in the
    proportion with the highest estimated accuracy. The resulting labels then fit a projection
    between the modalities, whose scores are averaged in. A class is scored by a projection that was
    fitted without its infrared images, which therefore cannot confirm a wrong label.

    Args:
        visible: (visible images, cells, channels) projected grids.
        visible_labels: (visible images,) on the CPU, with all classes from 0.
        infrared: (infrared images, cells, channels) projected grids.

    Returns:
        The descriptors with their scores, and the best scores after neighbor voting. The unit of
        both scores is the standard deviation of the latter.
    """
    class_count = int(visible_labels.max()) + 1
    matcher = _DescriptorMatcher(visible, visible_labels, infrared)
    descriptors, means = zip(*map(matcher.embed, _VIEWS), strict=True)
    cells, rows = map(_compare_descriptors, descriptors, means, strict=True)
    features = torch.cat(descriptors, 1).mul_(0.5**0.5)
    del descriptors
    graph = build_voting_graph(features, class_count, _NEIGHBOR_COUNT)

    def vote(scores: Tensor) -> Tensor:
        return average_over_neighbors(scores, graph, _VOTING_STEPS)

    estimates = [_estimate_top_accuracy(vote(cells.lerp(rows, x))) for x in _ROW_WEIGHTS]
    weight = _ROW_WEIGHTS[estimates.index(max(estimates))]
    scores = cells.lerp_(rows, weight)
    del rows
    labels = solve_sinkhorn(standardize_scores(vote(scores)), balance=1.0).labels.cpu()
    for fold in range(_FOLD_COUNT):
        projection = matcher.fit_projection(labels.where(labels % _FOLD_COUNT != fold, NO_LABEL))
        classes = slice(fold, None, _FOLD_COUNT)
        for view, view_weight in zip(_VIEWS, (1 - weight, weight), strict=True):
            if view_weight:
                view_scores = _compare_descriptors(*matcher.embed(view, projection))[:, classes]
                scores[:, classes] += view_weight * view_scores
                del view_scores
    voted = vote(scores)
    scores /= _compute_deviation(voted)
    return InfraredPredictions(features, scores), TopScores.from_matrix(standardize_scores(voted))


def _compute_deviation(scores: Tensor) -> Tensor:
    """Return the standard deviation of all `scores`, or a positive bound if they are constant."""
    return scores.std(correction=0).clamp(min=1e-6)


def standardize_scores(scores: Tensor) -> Tensor:
    """Divide `scores` by their standard deviation, in place."""
    return scores.div_(_compute_deviation(scores))


def _compare_descriptors(descriptors: Tensor, means: Tensor) -> Tensor:
    """Return the (infrared images, classes) similarities, with a standard deviation of 1."""
    return standardize_scores(descriptors @ means.T)


def _estimate_top_accuracy(scores: Tensor) -> float:
    top_scores = TopScores.from_matrix(standardize_scores(scores))
    return estimate_label_accuracy(top_scores, top_scores.classes[:, 0], scores.shape[1])


class _DescriptorMatcher:
    """Whitens and compares the grids of both modalities. Each fit uses a sample of bounded size."""

    def __init__(self, visible: Tensor, visible_labels: Tensor, infrared: Tensor) -> None:
        self.grids, self.visible_labels = (visible, infrared), visible_labels

    def fit_projection(self, infrared_labels: Tensor) -> GridProjection:
        projection = GridProjection(self.grids[0].shape[2]).to(self.grids[0].device)
        projection.fit(*self._sample_grids(infrared_labels))
        return projection

    def embed(
        self, view: Callable[[Tensor], Tensor], projection: GridProjection | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the infrared descriptors and the visible class means, both of unit length."""

        def describe(grid: Tensor, modality: int) -> Tensor:
            return view(projection(grid, modality) if projection else grid)

        device, class_count = self.grids[0].device, int(self.visible_labels.max()) + 1
        grids, labels = self._sample_grids(torch.full((len(self.grids[1]),), NO_LABEL))
        samples = [describe(grid, modality) for modality, grid in enumerate(grids)]
        whitening = ModalityWhitening(samples[0].shape[1]).to(device)
        whitening.fit(samples, labels, class_count // 2)
        descriptors = [grid.new_empty(len(grid), samples[0].shape[1]) for grid in self.grids]
        for modality, (output, grid) in enumerate(zip(descriptors, self.grids, strict=True)):
            for start in range(0, len(grid), _BLOCK_SIZE):
                block = slice(start, start + _BLOCK_SIZE)
                output[block] = whitening(describe(grid[block], modality), modality)
        means = compute_class_means(descriptors[0], self.visible_labels.to(device), class_count)
        return descriptors[1], F.normalize(means)

    def _sample_grids(self, infrared_labels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        indices, labels = select_calibration_images(self.visible_labels, infrared_labels, 0)
        visible, infrared = indices.split([*map(len, labels)])
        grids = [self.grids[0][visible], self.grids[1][infrared - len(self.visible_labels)]]
        return grids, [values.to(grids[0].device) for values in labels]
