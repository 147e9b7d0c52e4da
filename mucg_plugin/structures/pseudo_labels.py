"""The pseudo-labels of one network, and the predictions that they are computed from."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

NO_LABEL = -1
_TOP_SCORE_COUNT = 64


class TopScores(NamedTuple):
    """The 64 largest entries in each row of an (images, classes) matrix, on the CPU.

    Attributes:
        values: (images, 64) in descending order, or all entries if there are fewer classes.
        classes: The class index of each value.
    """

    values: Tensor
    classes: Tensor

    @classmethod
    def from_matrix(cls, scores: Tensor) -> TopScores:
        values, classes = scores.topk(min(_TOP_SCORE_COUNT, scores.shape[1]))
        return cls(values.cpu(), classes.int().cpu())

    def add_to(self, scores: Tensor) -> Tensor:
        """Add the values to (images, classes) `scores` in place. The other entries count as 0."""
        classes = self.classes.to(scores.device, torch.long)
        sums = scores.gather(1, classes) + self.values.to(scores.device)
        return scores.scatter_(1, classes, sums)


@dataclass
class InfraredPredictions:
    """A network's output for every infrared training image.

    Attributes:
        features: (images, channels) features of unit length.
        logits: (images, classes) scores. In MUCG, they are those of the global classifier.
    """

    features: Tensor
    logits: Tensor

    def move_to(self, device: torch.device | str) -> None:
        """Move both tensors to `device`, in place."""
        self.features, self.logits = self.features.to(device), self.logits.to(device)


@dataclass
class PseudoLabels:
    """One entry per infrared training image, on the CPU. Hooks write it; the sampler reads it.

    Attributes:
        labels: (images,) class indices, or NO_LABEL for images that are excluded from training.
        is_annotated: (images,), True where the user supplied the label, which never changes.
        confidence: (images,) weights from 0 to 1.
        predictions: Set on rank 0 while the labeling hooks run, and None otherwise.
        descriptor_scores: Those of the initial backbone, on rank 0. See DescriptorHook.
        diagnostics: Scalars to log as `labels/<key>`.
    """

    labels: Tensor
    is_annotated: Tensor
    confidence: Tensor = field(init=False)
    predictions: InfraredPredictions | None = None
    descriptor_scores: TopScores | None = None
    diagnostics: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.confidence = torch.ones(len(self.labels))

    def set_labels(self, labels: Tensor) -> None:
        """Replace the labels of the images that are not annotated."""
        self.labels = torch.where(self.is_annotated, self.labels, labels.cpu())

    def set_confidence(self, confidence: Tensor) -> None:
        """Replace the confidence. It is 0 without a label, and otherwise 1 for annotated images."""
        confidence = torch.where(self.is_annotated, 1.0, confidence.cpu())
        self.confidence = confidence * (self.labels != NO_LABEL)
