"""The per-image metadata of a batch, passed from the loader to the heads."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor


class BatchInfo(NamedTuple):
    """One entry per image. Visible images come first, so a plain slice selects a modality.

    In training, infrared image i shares its label with visible image i.

    Attributes:
        indices: (batch,) indices into the dataset.
        labels: (batch,) class indices, or NO_LABEL.
        confidence: (batch,) label weights from 0 to 1.
        num_visible: The number of visible images.
        is_synthetic: (batch,), True for images that the data preprocessor converts to synthetic
            infrared. None if there are none.
        cameras: (batch,) entries of the dataset's `camera_indices`. The loader always sets it.
    """

    indices: Tensor
    labels: Tensor
    confidence: Tensor
    num_visible: int
    is_synthetic: Tensor | None = None
    cameras: Tensor | None = None

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> BatchInfo:
        """Return a copy in which `function` is applied to each per-image tensor."""
        fields: list[Any] = [function(x) if isinstance(x, Tensor) else x for x in self]
        return BatchInfo(*fields)
