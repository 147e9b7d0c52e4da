"""Forms a validation split from training identities."""

import hashlib

from mucg_plugin.datasets.identities import is_placeholder_identity
from mucg_plugin.datasets.index import DataIndex
from mucg_plugin.utils.errors import MUCGError

_MIN_IDENTITIES = 2  # of the validation split, and of the remaining training split


def hold_out_identities(index: DataIndex, val_fraction: float) -> None:
    """Move the images of `val_fraction` of the training identities to `index.val`.

    The selection depends only on the names of the identities that have both modalities, so all
    seeds share it, and a larger fraction contains a smaller one.

    Raises:
        MUCGError: If an infrared training image is unlabeled, since it could show a held-out
            identity, or if either split would have fewer than 2 identities.
    """
    visible = {record.identity for record in index.train if not record.is_infrared}
    infrared = {record.identity for record in index.train if record.is_infrared}
    if not infrared or any(map(is_placeholder_identity, infrared - visible)):
        raise MUCGError(
            f'val_fraction={val_fraction} needs the identity of every infrared training image. '
            'Without them, label a few other identities as the split "val".'
        )
    candidates = sorted(visible & infrared, key=lambda name: hashlib.sha256(name.encode()).digest())
    count = max(_MIN_IDENTITIES, round(val_fraction * len(visible)))
    if count > len(candidates) - _MIN_IDENTITIES:
        raise MUCGError(
            f'val_fraction={val_fraction} would hold out {count} of the {len(candidates)} training '
            f'identities with both modalities, and training needs {_MIN_IDENTITIES}.'
        )
    held_out = set(candidates[:count])
    index.val = sorted(record for record in index.train if record.identity in held_out)
    index.train = [record for record in index.train if record.identity not in held_out]
