"""Smooths the logits of similar infrared images before labels are assigned."""

from mmpretrain.registry import HOOKS

from mucg_plugin.hooks.labeling_hook import LabelingHook, LabelingPriority
from mucg_plugin.labeling.voting import propagate_logits
from mucg_plugin.structures.pseudo_labels import InfraredPredictions, PseudoLabels
from mucg_plugin.utils.errors import require_positive


@HOOKS.register_module()
class NeighborVotingHook(LabelingHook):
    """Averages the logits over mutual nearest neighbors.

    Args:
        neighbors: The number of neighbors, limited to the infrared images per identity.
        steps: The number of averaging iterations.
    """

    priority = LabelingPriority.VOTING
    runs_on_device = True

    def __init__(self, neighbors: int = 10, steps: int = 16, enable: bool = True) -> None:
        super().__init__(enable)
        require_positive(neighbors=neighbors, steps=steps)
        self.neighbors = neighbors
        self.steps = steps

    def update(self, state: PseudoLabels, predictions: InfraredPredictions) -> None:
        predictions.logits = propagate_logits(state, predictions, self.neighbors, self.steps)
