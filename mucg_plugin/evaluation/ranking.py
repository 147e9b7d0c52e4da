"""CMC, average precision (AP) and inverse negative penalty (INP).

All three depend only on the ranks of a query's true matches. So the distances are sorted by value,
which SIMD makes several times faster than argsort, and the matches are located by binary search.
"""

from typing import NamedTuple

import numpy as np
import torch

from mucg_plugin.evaluation.protocols import ReIDLabels


class QueryScores(NamedTuple):
    """One entry per valid query: one whose identity is in the gallery."""

    first_match: np.ndarray  # the rank, from 1, at which the CMC counts a hit
    average_precision: np.ndarray
    inverse_negative_penalty: np.ndarray


def score_queries(
    similarity: np.ndarray,
    queries: ReIDLabels,
    gallery: ReIDLabels,
    ignored: np.ndarray | None = None,
    cmc_by_identity: bool = False,
) -> QueryScores:
    """Score each query that has a match in the gallery.

    Args:
        similarity: (queries, gallery), in float32. Equal values rank in gallery order.
        queries: The labels of the queries.
        gallery: The labels of the gallery.
        ignored: A (queries, gallery) mask of the pairs that are excluded from the ranking.
        cmc_by_identity: Count each gallery identity once in `first_match`.
    """
    distance = 0 - similarity  # unlike negation, this leaves no negative zero
    if ignored is not None:
        np.copyto(distance, np.inf, where=ignored)
    identity_order = np.argsort(gallery.identity, kind='stable')
    columns, is_match = _find_match_columns(queries.identity, gallery.identity, identity_order)
    is_match &= np.take_along_axis(distance, columns, 1) < np.inf
    is_valid = is_match.any(1)
    if not is_valid.all():
        distance, columns, is_match = distance[is_valid], columns[is_valid], is_match[is_valid]
    if not len(distance):
        return QueryScores(np.empty(0, int), np.empty(0), np.empty(0))

    ranks = np.where(is_match, _compute_ranks(distance, columns), np.inf)
    best_column = columns[np.arange(len(ranks)), ranks.argmin(1)]
    ranks.sort(1)
    match_counts = is_match.sum(1)
    precision = np.arange(1, ranks.shape[1] + 1) / ranks
    first_match = ranks[:, 0].astype(int)
    if cmc_by_identity:
        # Up to rank 2, the number of preceding images equals that of preceding identities.
        indices = np.flatnonzero(first_match > 2)
        first_match[indices] = 1 + _count_preceding_identities(
            distance[indices], best_column[indices], gallery.identity, identity_order
        )
    last_precision = precision[np.arange(len(ranks)), match_counts - 1]
    return QueryScores(first_match, precision.sum(1) / match_counts, last_precision)


def _find_match_columns(
    queries: np.ndarray, gallery: np.ndarray, identity_order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gallery columns of each query's identity, padded, and the non-padding mask."""
    ordered = gallery[identity_order]
    start, stop = ordered.searchsorted(queries), ordered.searchsorted(queries, 'right')
    positions = start[:, None] + np.arange((stop - start).max(initial=0))
    return identity_order[positions.clip(max=len(gallery) - 1)], positions < stop[:, None]


def _compute_ranks(distance: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the 1-based ranks of each query's `columns`."""
    preceding_counts, is_tied = _count_smaller_keys(distance, columns)
    if is_tied.any():
        keys = _build_unique_keys(distance[is_tied])
        preceding_counts[is_tied], _ = _count_smaller_keys(keys, columns[is_tied])
    return preceding_counts + 1


def _count_smaller_keys(keys: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count the keys below the key of each of `columns`. Also return which queries have a tie."""
    targets, ordered = np.take_along_axis(keys, columns, 1), np.sort(keys, 1)
    counts = torch.searchsorted(torch.from_numpy(ordered), torch.from_numpy(targets)).numpy()
    following = np.take_along_axis(ordered, (counts + 1).clip(max=keys.shape[1] - 1), 1)
    is_tied = (following == targets) & (counts + 1 < keys.shape[1]) & (targets < np.inf)
    return counts, is_tied.any(1)


def _build_unique_keys(distance: np.ndarray) -> np.ndarray:
    """Return int64 keys with the sort order of (distance, column)."""
    bits = distance.view(np.int32)
    monotonic = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    return (monotonic.astype(np.int64) << 32) | np.arange(distance.shape[1])


def _count_preceding_identities(
    distance: np.ndarray, column: np.ndarray, gallery: np.ndarray, identity_order: np.ndarray
) -> np.ndarray:
    """Count the distinct identities that rank before each query's `column`."""
    match_distance = np.take_along_axis(distance, column[:, None], 1)
    is_lower_column = np.arange(distance.shape[1]) < column[:, None]
    is_preceding = (distance < match_distance) | ((distance == match_distance) & is_lower_column)
    starts = np.unique(gallery[identity_order], return_index=True)[1]
    # Packing eight queries per byte makes the reduction over each identity 8 times smaller.
    packed = np.packbits(np.ascontiguousarray(is_preceding.T), axis=1)[identity_order]
    has_preceding_image = np.bitwise_or.reduceat(packed, starts, axis=0)
    return np.unpackbits(has_preceding_image, axis=1, count=len(distance)).sum(0, dtype=np.int32)
