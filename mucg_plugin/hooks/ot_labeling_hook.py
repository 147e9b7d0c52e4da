"""Pseudo-labels by optimal transport (Eq. 1 and 2)."""

import math

from mmengine.logging import MMLogger
from mmpretrain.registry import HOOKS

from mucg_plugin.hooks.labeling_hook import LabelingHook, LabelingPriority
from mucg_plugin.labeling.sinkhorn import solve_sinkhorn
from mucg_plugin.structures.pseudo_labels import InfraredPredictions, PseudoLabels
from mucg_plugin.utils.errors import require_positive


@HOOKS.register_module()
class OTLabelingHook(LabelingHook):
    """Assigns a class to each infrared image.

    Args:
        gamma: The exponent of Eq. 1.
        balance: None requires equal class sizes, as in the paper. A number is the weight of a
            KL penalty on unequal sizes.
        max_iterations: At this limit, the last iterate is used and a warning is logged.
    """

    priority = LabelingPriority.ASSIGNMENT
    runs_on_device = True

    def __init__(
        self,
        gamma: float = 25.0,
        balance: float | None = None,
        max_iterations: int = 5000,
        enable: bool = True,
    ) -> None:
        super().__init__(enable)
        require_positive(gamma=gamma, balance=balance, max_iterations=max_iterations)
        self.gamma = gamma
        self.balance = math.inf if balance is None else balance
        self.max_iterations = max_iterations

    def update(self, state: PseudoLabels, predictions: InfraredPredictions) -> None:
        result = solve_sinkhorn(
            predictions.logits, self.gamma, self.balance, max_iterations=self.max_iterations
        )
        if not result.converged:
            MMLogger.get_current_instance().warning(
                f'Sinkhorn did not converge in max_iterations={self.max_iterations} (class '
                f'marginal error {result.error:.1%}); using the last iterate.'
            )
        state.set_labels(result.labels)
