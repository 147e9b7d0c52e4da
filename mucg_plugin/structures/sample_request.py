"""The key with which the batch sampler requests a training sample from the dataset."""

from typing import NamedTuple


class SampleRequest(NamedTuple):
    """A dataset index with its label, so that loader workers need no pseudo-label state.

    Attributes:
        sample_index: The index into `VIReIDDataset.records`.
        label: The class index, or NO_LABEL.
        confidence: The weight of the label, from 0 to 1.
        is_infrared: The modality to train as. True for a visible image means synthetic infrared.
        seed: The random seed of the dataset's pipeline for this sample.
    """

    sample_index: int
    label: int
    confidence: float
    is_infrared: bool
    seed: int
