"""The argument of every loss head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from mmengine.utils import apply_to
from torch import Tensor


@dataclass(frozen=True)
class HeadInputs:
    """The model's outputs and the targets for one training batch.

    The sample dimension holds the visible samples, then the infrared samples, then the
    intermediate features that the neck generates, if any. If the batch has infrared samples, the
    i-th sample of each group has the same label. An intermediate feature has the label, confidence,
    index and camera of its infrared source. Part 0 is global, and the others are stripes.

    Attributes:
        pooled: (samples, parts, channels) features before the BNNeck.
        embedded: (samples, parts, channels) features after the BNNeck.
        logits: (samples, parts, classes) outputs of each part's classifier.
        labels: (samples,) class indices. Those of infrared samples may be pseudo-labels.
        confidence: (samples,) label confidences from 0 to 1.
        num_visible: The number of visible samples.
        num_infrared: The number of infrared samples; 0 in visible-only training.
        stage_means: The spatial means of the feature maps after the stem and each stage, each
            (num_visible + num_infrared, stage channels).
        progress: The completed fraction of training. The model passes a scalar tensor.
        indices: (samples,) indices into the training set, whose visible images come first. A
            synthetic infrared sample has the index and the camera of its visible source.
        cameras: (samples,) camera indices from 0. The modalities share no index.
        grid: The (num_visible + num_infrared, 32, channels) projected middle-stage features of a
            MultiStageEmbedder. None with another embedder.
    """

    pooled: Tensor
    embedded: Tensor
    logits: Tensor
    labels: Tensor
    confidence: Tensor
    num_visible: int
    num_infrared: int
    stage_means: Sequence[Tensor] = ()
    progress: Tensor | float = 1.0
    indices: Tensor | None = None
    cameras: Tensor | None = None
    grid: Tensor | None = None

    def clone(self) -> HeadInputs:
        """Return a copy with differentiable clones of all tensors."""
        return replace(self, **apply_to(vars(self), lambda x: isinstance(x, Tensor), Tensor.clone))

    @property
    def modalities(self) -> Tensor:
        """(samples,) 0 for visible samples, 1 for infrared ones and 2 for intermediate features."""
        positions = torch.arange(len(self.labels), device=self.labels.device)
        return (positions >= self.infrared.start).long() + (positions >= self.infrared.stop)

    @property
    def visible(self) -> slice:
        """The slice of the visible samples."""
        return slice(0, self.num_visible)

    @property
    def infrared(self) -> slice:
        """The slice of the infrared samples."""
        return slice(self.num_visible, self.original.stop)

    @property
    def original(self) -> slice:
        """The slice of the visible and infrared samples, without the intermediate features."""
        return slice(0, self.num_visible + self.num_infrared)

    @property
    def mixed(self) -> slice:
        """The slice of the intermediate features. It is empty without a neck."""
        return slice(self.original.stop, len(self.labels))
