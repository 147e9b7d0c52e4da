"""The labeling pipeline: the hooks that update the pseudo-labels before each epoch."""

from enum import IntEnum

from mmengine.device import get_device
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mucg_plugin.hooks.utils import get_pseudo_label_states
from mucg_plugin.structures.pseudo_labels import InfraredPredictions, PseudoLabels


class LabelingPriority(IntEnum):
    """The order of the pipeline. Each hook sees the changes of those before it."""

    DESCRIPTOR = 39  # writes the predictions of the first epoch
    INFERENCE = 40  # writes the predictions
    VOTING = 41  # changes the logits
    ASSIGNMENT = 43  # writes the labels
    REJECTION = 45  # removes labels, and writes the confidence
    CONFIDENCE = 46  # writes the confidence
    CLUSTERING = 47  # changes the labels and the confidence
    ADMISSION = 48  # removes labels
    STATISTICS = 49  # only reads


class LabelingHook(Hook):
    """Calls `update` on rank 0 after each infrared pass, and broadcasts the result.

    A subclass sets a `priority` from 41 to 48; see LabelingPriority.

    Args:
        enable: False disables the hook, because MMEngine cannot remove an inherited one.

    Attributes:
        runs_on_device: If the hook's own class sets it, `update` receives the features and logits
            on the GPU. Otherwise they are on the CPU, as the labels always are.
    """

    runs_on_device = False

    def __init__(self, enable: bool = True) -> None:
        self.enable = enable

    def before_train_epoch(self, runner: Runner) -> None:
        if not self.enable:
            return
        device = get_device() if vars(type(self)).get('runs_on_device') else 'cpu'
        for state in get_pseudo_label_states(runner):
            if state.predictions is not None:
                state.predictions.move_to(device)
                self.update(state, state.predictions)
            broadcast(state.labels)
            broadcast(state.confidence)

    def update(self, state: PseudoLabels, predictions: InfraredPredictions) -> None:
        """Change `state` through its setters, or replace `predictions.logits`."""
        raise NotImplementedError
