"""The confidence of each pseudo-label (Eq. 5 and 6)."""

import torch
from mmpretrain.registry import HOOKS

from mucg_plugin.hooks.labeling_hook import LabelingHook, LabelingPriority
from mucg_plugin.labeling.gmm import compute_label_losses, fit_loss_mixture
from mucg_plugin.structures.pseudo_labels import NO_LABEL, InfraredPredictions, PseudoLabels


@HOOKS.register_module()
class GMMConfidenceHook(LabelingHook):
    """Fits two Gaussians to the losses of the labeled images."""

    priority = LabelingPriority.CONFIDENCE
    runs_on_device = True

    def update(self, state: PseudoLabels, predictions: InfraredPredictions) -> None:
        is_labeled = state.labels != NO_LABEL
        losses = compute_label_losses(predictions.logits, state.labels)
        mixture = fit_loss_mixture(losses[is_labeled])
        state.set_confidence(
            torch.zeros_like(losses).masked_scatter(is_labeled, mixture.confidence)
        )
        state.diagnostics.update(mixture.summary)
