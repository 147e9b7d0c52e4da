"""Evaluation protocols: the queries and the gallery of each trial."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mucg_plugin.structures.image_record import ImageRecord, get_modality_indices

TRIALS = 10


class ReIDLabels(NamedTuple):
    """The integer identity and camera of each image, as (images,) arrays."""

    identity: np.ndarray
    camera: np.ndarray

    @classmethod
    def from_records(cls, records: Sequence[ImageRecord]) -> ReIDLabels:
        """Number the identities of `records` in sorted order."""
        identity = np.unique([record.identity for record in records], return_inverse=True)[1]
        return cls(identity.astype(np.int32), np.array([r.camera for r in records], np.int32))

    def take(self, indices: np.ndarray) -> ReIDLabels:
        """Return the labels at `indices`."""
        return ReIDLabels(self.identity[indices], self.camera[indices])


class Trial(NamedTuple):
    """Indices into the test records, of one modality each. The gallery order breaks ties."""

    queries: np.ndarray
    gallery: np.ndarray


@dataclass(frozen=True)
class Protocol:
    """A set of trials whose scores are averaged.

    Attributes:
        name: The prefix of its metrics, as in `<name>/mAP`.
        trials: The queries and the gallery of each trial.
        cmc_by_identity: Count each gallery identity once in the CMC, as SYSU-MM01 and LLCM do.
        ignore: Maps query and gallery labels to a (queries, gallery) mask of the pairs that are
            excluded from the ranking.
    """

    name: str
    trials: list[Trial]
    cmc_by_identity: bool = False
    ignore: Callable[[ReIDLabels, ReIDLabels], np.ndarray] | None = None


def build_bidirectional_protocols(
    records: Sequence[ImageRecord], camera_filter: bool = False
) -> list[Protocol]:
    """Return `ir2vis` and `vis2ir`, which use all images as queries or as the gallery.

    With `camera_filter`, a query ignores the gallery images of its identity and camera.
    """
    visible = get_modality_indices(records, infrared=False)
    infrared = get_modality_indices(records, infrared=True)
    ignore = build_same_camera_mask if camera_filter else None
    return [
        Protocol('ir2vis', [Trial(infrared, visible)], ignore=ignore),
        Protocol('vis2ir', [Trial(visible, infrared)], ignore=ignore),
    ]


def build_same_camera_mask(queries: ReIDLabels, gallery: ReIDLabels) -> np.ndarray:
    """Return the (queries, gallery) mask of pairs with equal identity and camera number."""
    is_same_identity = queries.identity[:, None] == gallery.identity
    return is_same_identity & (queries.camera[:, None] == gallery.camera)


def sample_single_shot_galleries(
    records: Sequence[ImageRecord], candidates: np.ndarray
) -> list[np.ndarray]:
    """Sample the ten standard galleries: one of the indices `candidates` per identity and camera.

    They equal the public evaluator's only if `records` is sorted by identity, camera and file name.
    """
    groups = defaultdict(list)
    for index in candidates.tolist():
        groups[records[index].identity, records[index].camera].append(index)
    return [
        np.array([generator.choice(indices) for indices in groups.values()], dtype=int)
        for generator in map(random.Random, range(TRIALS))
    ]
