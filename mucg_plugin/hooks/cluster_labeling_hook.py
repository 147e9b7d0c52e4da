"""The hybrid labels of DPIS (Shi et al., ICCV 2023)."""

import torch
from mmpretrain.registry import HOOKS

from mucg_plugin.hooks.labeling_hook import LabelingHook, LabelingPriority
from mucg_plugin.labeling.clustering import cluster_features, compute_majority_labels
from mucg_plugin.labeling.gmm import compute_label_losses, fit_loss_mixture
from mucg_plugin.structures.pseudo_labels import InfraredPredictions, PseudoLabels


@HOOKS.register_module()
class ClusterLabelingHook(LabelingHook):
    """Assigns an image its cluster's majority label, if that label has the higher confidence.

    See `cluster_features` for the arguments.
    """

    priority = LabelingPriority.CLUSTERING
    runs_on_device = True

    def __init__(
        self, k1: int = 30, k2: int = 6, eps: float = 0.5, min_samples: int = 4, enable: bool = True
    ) -> None:
        super().__init__(enable)
        self.k1, self.k2, self.eps, self.min_samples = k1, k2, eps, min_samples

    def update(self, state: PseudoLabels, predictions: InfraredPredictions) -> None:
        clusters = cluster_features(
            predictions.features, self.k1, self.k2, self.eps, self.min_samples
        )
        majority = compute_majority_labels(state.labels, clusters)
        confidence = fit_loss_mixture(compute_label_losses(predictions.logits, majority)).confidence
        state.set_labels(torch.where(confidence > state.confidence, majority, state.labels))
        state.set_confidence(torch.maximum(confidence, state.confidence))
