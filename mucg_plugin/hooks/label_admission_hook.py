"""Admits only as many pseudo-labels as are likely to be correct, early in training."""

from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from mucg_plugin.hooks.labeling_hook import LabelingHook, LabelingPriority
from mucg_plugin.hooks.utils import is_training
from mucg_plugin.labeling.statistics import estimate_state_accuracy
from mucg_plugin.structures.pseudo_labels import NO_LABEL, InfraredPredictions, PseudoLabels
from mucg_plugin.utils.errors import require_positive


@HOOKS.register_module()
class LabelAdmissionHook(LabelingHook):
    """Keeps the labels with the highest logits, so that doubtful ones are not memorized.

    The kept fraction is the estimated accuracy, or `progress / ramp` if that is larger. With
    `stand_ins`, an identity without infrared images trains on synthetic ones.

    Args:
        ramp: The fraction of training after which all labels are kept.
    """

    priority = LabelingPriority.ADMISSION
    runs_on_device = True

    def __init__(self, ramp: float = 0.3, enable: bool = True) -> None:
        super().__init__(enable)
        require_positive(ramp=ramp)
        self.ramp = ramp
        self._min_fraction = 1.0

    def before_train_epoch(self, runner: Runner) -> None:
        if is_training(runner):
            self._min_fraction = runner.epoch / runner.max_epochs / self.ramp
        super().before_train_epoch(runner)

    def update(self, state: PseudoLabels, predictions: InfraredPredictions) -> None:
        if self._min_fraction >= 1:
            return
        if (accuracy := estimate_state_accuracy(state, predictions.logits.shape[1])) is None:
            return
        candidates = ((state.labels != NO_LABEL) & ~state.is_annotated).nonzero()[:, 0]
        kept_count = round(max(accuracy, self._min_fraction) * len(candidates))
        label_logits = predictions.logits[candidates, state.labels[candidates]].cpu()
        labels = state.labels.clone()
        labels[candidates[label_logits.argsort(descending=True, stable=True)[kept_count:]]] = (
            NO_LABEL
        )
        state.set_labels(labels)
        state.set_confidence(state.confidence)
