"""Excludes infrared images of unknown identities, which have no visible image, from training."""

import torch
from mmpretrain.registry import HOOKS

from mucg_plugin.hooks.labeling_hook import LabelingHook, LabelingPriority
from mucg_plugin.labeling.open_set import compute_class_fit
from mucg_plugin.structures.pseudo_labels import NO_LABEL, InfraredPredictions, PseudoLabels


@HOOKS.register_module()
class OpenSetRejectionHook(LabelingHook):
    """Sets the label to NO_LABEL where `compute_class_fit` is below `min_fit`.

    Such images are excluded for the epoch. The fit of the others becomes their confidence.
    """

    priority = LabelingPriority.REJECTION
    runs_on_device = True

    def __init__(self, min_fit: float = 0.7, enable: bool = True) -> None:
        super().__init__(enable)
        self.min_fit = min_fit

    def update(self, state: PseudoLabels, predictions: InfraredPredictions) -> None:
        fit = compute_class_fit(predictions.logits, state.labels)
        state.set_labels(torch.where(fit < self.min_fit, NO_LABEL, state.labels))
        state.set_confidence(fit.clamp(0, 1))
