"""The description of one image, shared by loading and scoring."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mucg_plugin.utils.errors import MUCGError

MODALITIES = ('visible', 'infrared')  # indexed by `ImageRecord.is_infrared`


class ImageRecord(NamedTuple):
    """One image of a dataset.

    Attributes:
        path: The POSIX path, relative to the data root.
        is_infrared: The modality.
        identity: The identity's name, or '' for an unlabeled infrared training image.
        camera: The camera number, for protocols that use it.
        source_location: The file and the row or line that list the image, for error messages.
    """

    path: str
    is_infrared: bool
    identity: str = ''
    camera: int = 0
    source_location: str = ''

    def format_location(self) -> str:
        """Return the prefix of error messages about this image."""
        return f'{self.source_location}: {self.path}' if self.source_location else self.path


def is_infrared(modality: str) -> bool:
    """Return whether `modality` is 'infrared'. Raise `MUCGError` if it is not in MODALITIES."""
    if modality not in MODALITIES:
        raise MUCGError(f'modality must be "visible" or "infrared", not {modality!r}.')
    return modality == 'infrared'


def get_modality_indices(records: Sequence[ImageRecord], infrared: bool) -> np.ndarray:
    """Return the indices of the records whose `is_infrared` equals `infrared`."""
    return np.flatnonzero([record.is_infrared == infrared for record in records])
