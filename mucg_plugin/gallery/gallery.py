"""A gallery in memory, and its search."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mucg_plugin.gallery.quantization import (
    FeatureCodes,
    compute_scores,
    pack_signs,
    rotate_features,
)
from mucg_plugin.utils.hardware import get_cpu_count_per_rank

SHORTLIST_SIZE = 4096
MAX_EXHAUSTIVE_SIZE = 4 * SHORTLIST_SIZE
_QUERY_BLOCK_SIZE = 256


class GalleryEntry(NamedTuple):
    """One image of a gallery."""

    source: Any  # a path or an image in memory; in a gallery file, the absolute path or ''
    identity: str = ''  # '' if unknown
    box: tuple[int, ...] | None = None  # left, top, right and bottom, if `source` is a frame


class Calibration(NamedTuple):
    """A threshold for queries of the other modality."""

    threshold: float  # the lowest score that is a match
    false_accept_rate: float  # as requested
    interval: Sequence[float]  # the 95% confidence interval of the rate for other identities
    added_count: int = 0  # entries added since; each can only raise the rate
    tracklet_size: int = 1
    tracklet_threshold: float | None = None  # for queries of at least `tracklet_size` images

    def get_threshold(self, image_count: int) -> float:
        """Return the threshold for a query of `image_count` images."""
        if self.tracklet_threshold is None or image_count < self.tracklet_size:
            return self.threshold
        return self.tracklet_threshold

    def describe_additions(self) -> str:
        """Return the warning for a positive `added_count`."""
        return (
            f'{self.added_count:,} images were added to the gallery after its calibration, so its '
            f'false-accept rate may exceed {self.false_accept_rate:g}. Run `mucg calibrate` again.'
        )


@dataclass
class Gallery:
    """The entries of one modality, with their exact or quantized features."""

    modality: str
    entries: Sequence[GalleryEntry]
    features: np.ndarray | FeatureCodes
    calibration: Calibration | None = None

    def search(
        self, features: np.ndarray, top: int, by_identity: bool = False
    ) -> list[list[tuple[int, float]]]:
        """Return each query's `top` pairs of an entry's index and its score, in descending order.

        Args:
            features: The (queries, channels) query features.
            top: The number of matches per query.
            by_identity: Whether to return only the best entry of each identity. An entry without
                an identity counts as an identity of its own.
        """
        shortlist_size = max(SHORTLIST_SIZE, 16 * top)
        return [
            matches
            for start in range(0, len(features), _QUERY_BLOCK_SIZE)
            for matches in self._search_block(
                features[start : start + _QUERY_BLOCK_SIZE], top, by_identity, shortlist_size
            )
        ]

    @cached_property
    def _group_indices(self) -> np.ndarray:
        """For each entry, the index of the first entry of its identity."""
        first_indices: dict[str | int, int] = {}
        return np.array(
            [first_indices.setdefault(e.identity or n, n) for n, e in enumerate(self.entries)]
        )

    def _search_block(
        self, queries: np.ndarray, top: int, by_identity: bool, shortlist_size: int
    ) -> Iterator[list[tuple[int, float]]]:
        candidates = self._score_candidates(queries, shortlist_size)
        for query, (indices, scores) in zip(queries, candidates, strict=True):
            order = np.argsort(-scores, kind='stable')
            if by_identity:
                _, positions = np.unique(self._group_indices[indices[order]], return_index=True)
                order = order[np.sort(positions)]
            if len(order) < top and len(indices) < len(self.entries):  # too few identities
                yield from self._search_block(query[None], top, by_identity, 8 * shortlist_size)
            else:
                yield [(int(indices[n]), float(scores[n])) for n in order[:top]]

    def _score_candidates(
        self, queries: np.ndarray, shortlist_size: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Score all entries of a small gallery, and otherwise those with the nearest signs."""
        indices = np.arange(len(self.entries))
        if isinstance(self.features, np.ndarray):
            return [(indices, scores) for scores in queries @ self.features.T]
        queries, codes = rotate_features(queries), self.features
        if len(indices) <= max(MAX_EXHAUSTIVE_SIZE, shortlist_size):
            return [(indices, scores) for scores in compute_scores(queries, codes, indices)]
        import faiss  # here, so that training does not load its OpenMP and BLAS libraries

        _, shortlists = faiss.knn_hamming(pack_signs(queries), codes.signs, shortlist_size)
        shortlists.sort()
        with ThreadPoolExecutor(get_cpu_count_per_rank()) as pool:
            scores = pool.map(compute_scores, queries[:, None], [codes] * len(queries), shortlists)
            return [(indices, row) for indices, (row,) in zip(shortlists, scores, strict=True)]
