"""The "no match" threshold, and the error rates of open-set search."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from mucg_plugin.gallery.gallery import Calibration, Gallery
from mucg_plugin.utils.errors import MUCGError

_TAIL_PROBABILITY = 0.025


class OpenSetScores(NamedTuple):
    """One value per labeled query."""

    identities: np.ndarray
    impostor: np.ndarray  # the best score among the gallery's entries of other identities
    genuine: np.ndarray  # the best score of the query's identity; NaN if it has no reference

    def compute_threshold(self, false_accept_rate: float) -> float | None:
        """Return the threshold for `false_accept_rate`, or None if the queries are too few.

        A new query exceeds the k-th highest of n scores with a probability of k / (n + 1).
        """
        accepted_count = math.floor(false_accept_rate * (len(self.impostor) + 1) + 1e-9)
        return float(np.sort(self.impostor)[-accepted_count]) if accepted_count else None

    def compute_identification_rate(self, threshold: float) -> float:
        """Return the fraction of queries whose own identity is first and reaches `threshold`."""
        is_identified = (self.genuine > self.impostor) & (self.genuine >= threshold)
        return float(is_identified[~np.isnan(self.genuine)].mean())

    def calibrate_threshold(self, false_accept_rate: float) -> Calibration:
        """Return the threshold for `false_accept_rate`, with the confidence interval of the rate.

        Raises:
            MUCGError: If there are too few queries or identities.
        """
        if (identity_count := len(set(self.identities))) < 2:
            raise MUCGError(f'Calibration needs at least 2 identities, not {identity_count}.')
        if (threshold := self.compute_threshold(false_accept_rate)) is None:
            raise MUCGError(
                f'false_accept_rate={false_accept_rate} needs at least '
                f'{math.ceil(1 / false_accept_rate) - 1:,} labeled query images, not '
                f'{len(self.impostor):,}. Label more images, or choose a higher rate.'
            )
        interval = compute_rate_interval(self.impostor, threshold, self.identities)
        return Calibration(threshold, false_accept_rate, interval)


def compute_open_set_scores(
    gallery: Gallery,
    queries: np.ndarray,
    identities: Sequence[str],
    references: np.ndarray,
    reference_identities: Sequence[str],
) -> OpenSetScores:
    """Score each query as if its identity were absent from `gallery`, and as if it were enrolled.

    The false-accept rate depends on the size and content of the gallery, so the impostor scores
    come from a search of `gallery` itself.

    Args:
        gallery: The gallery to calibrate.
        queries: The (queries, channels) features of the other modality.
        identities: The identity of each query.
        references: Features of the gallery's modality, with which an identity would be enrolled.
        reference_identities: The identity of each reference.

    Raises:
        MUCGError: If all entries of `gallery` have the identity of one query.
    """
    impostor = []
    for identity, matches in zip(identities, gallery.search(queries, 2, True), strict=True):
        scores = [score for index, score in matches if gallery.entries[index].identity != identity]
        if not scores:
            raise MUCGError(
                f'The gallery has only the identity {identity!r}. Calibrate it without that one.'
            )
        impostor.append(scores[0])
    query_names, reference_names = np.array(identities), np.array(reference_identities)
    genuine = np.full(len(queries), np.nan)
    for identity in set(identities).intersection(reference_identities):
        mask = query_names == identity
        genuine[mask] = (queries[mask] @ references[reference_names == identity].T).max(1)
    return OpenSetScores(query_names, np.array(impostor), genuine)


def average_windows(features: np.ndarray, identities: Sequence[str], size: int) -> np.ndarray:
    """Return one tracklet per row: the mean of `size` consecutive features of its identity."""
    names, means = np.array(identities), np.empty_like(features)
    for identity in set(identities):
        rows = np.flatnonzero(names == identity)
        for position, row in enumerate(rows):
            start = max(0, min(position - size // 2, len(rows) - size))
            means[row] = features[rows[start : start + size]].mean(0)
    return means


def compute_rate_interval(
    scores: np.ndarray, threshold: float, identities: np.ndarray
) -> tuple[float, float]:
    """Return the 95% confidence interval of the fraction of scores that reach `threshold`.

    The scores of one identity are correlated. This is Korn and Graubard's interval for cluster
    samples: Clopper and Pearson's, with an effective sample size. A few accepted scores
    underestimate the correlation, so the size is the lower of those at `threshold` and at the
    median score.
    """
    _, groups = np.unique(identities, return_inverse=True)
    effective_count = min(
        _estimate_effective_count(scores >= level, groups)
        for level in (threshold, float(np.median(scores)))
    )
    positive = (scores >= threshold).mean() * effective_count
    negative = effective_count - positive
    return (
        float(stats.beta.ppf(_TAIL_PROBABILITY, positive, negative + 1)) if positive else 0.0,
        float(stats.beta.isf(_TAIL_PROBABILITY, positive + 1, negative)) if negative else 1.0,
    )


def _estimate_effective_count(outcomes: np.ndarray, groups: np.ndarray) -> float:
    """Return how many independent Boolean outcomes have a mean with the same variance."""
    count, group_count, rate = len(outcomes), groups.max() + 1, outcomes.mean()
    if rate in (0, 1) or group_count == 1:
        return group_count
    residuals = np.bincount(groups, outcomes - rate) / count
    variance = (residuals**2).sum() * group_count / (group_count - 1)
    quantiles = stats.t.isf(_TAIL_PROBABILITY, [count - 1, group_count - 1])
    estimate = rate * (1 - rate) / max(variance, 1e-18) * (quantiles[0] / quantiles[1]) ** 2
    return np.clip(estimate, group_count, count)
