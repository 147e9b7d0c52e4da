"""The arguments of a head's optional callbacks. They hold no path and no identity name."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class TrainingSetInfo:
    """The argument of `init_state`. `HeadInputs.indices` indexes its tensors.

    Attributes:
        class_count: The number of training identities.
        camera_count: The number of cameras of both modalities.
        channels: The channel count of a part's feature.
        cameras: (images,) camera indices, on the model's device.
        modalities: (images,) 0 for visible and 1 for infrared images, on the model's device.
    """

    class_count: int
    camera_count: int
    channels: int
    cameras: Tensor
    modalities: Tensor


@dataclass(frozen=True)
class EpochInputs:
    """The argument of `before_train_epoch`. `HeadInputs.indices` indexes its tensors.

    Attributes:
        epoch: The epoch that starts, counted from 0.
        labels: (images,) the class indices that this epoch trains on, or -1 for an excluded image.
            Those of infrared images are pseudo-labels, unless the config supplies labels.
        confidence: (images,) label confidences from 0 to 1.
        extract_features: Embeds each training image without augmentation, and returns the
            (images, channels) L2-normalized global features. All ranks must call it together.
    """

    epoch: int
    labels: Tensor
    confidence: Tensor
    extract_features: Callable[[], Tensor]
