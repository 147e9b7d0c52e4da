"""Scoring of test features under evaluation protocols."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mucg_plugin.evaluation.protocols import Protocol, ReIDLabels, Trial
from mucg_plugin.evaluation.ranking import QueryScores, score_queries
from mucg_plugin.evaluation.reranking import Reranker
from mucg_plugin.structures.image_record import MODALITIES, ImageRecord
from mucg_plugin.utils.errors import MUCGError

CMC_LENGTH = 20
METRICS = ('rank1', 'rank10', 'rank20', 'mAP', 'mINP')
_BLOCK_ELEMENTS, _MIN_BLOCK_QUERIES = 1 << 19, 256
_MAX_SHARED_ELEMENTS = 1 << 27
_MAX_THREADS = 4

type TrialKey = tuple[int, int]  # the indices of a protocol and of its trial
# Maps a subset of a trial's query indices to their similarity with its gallery.
type Similarity = Callable[[np.ndarray], np.ndarray]


def score_protocols(
    features: Tensor,
    records: Sequence[ImageRecord],
    protocols: Sequence[Protocol],
    rerank: bool | str = False,
) -> dict[str, dict[str, Any]]:
    """Score features by cosine similarity under each protocol.

    Args:
        features: (images, channels), in the order of `records`.
        records: The test images.
        protocols: Their trials index into `records`.
        rerank: Re-rank each trial: True for k-reciprocal re-ranking, or 'cross-modality'.

    Returns:
        Each protocol's summary by name, as stored under `protocols` in a results file.

    Raises:
        MUCGError: If a feature is not finite, or no query of a trial has a match.
    """
    non_finite = (~features.sum(1).isfinite()).nonzero().ravel()
    if len(non_finite):
        path = records[int(non_finite[0])].path
        raise MUCGError(f'{len(non_finite)} features are not finite, the first for {path}.')
    features = F.normalize(features.float(), eps=1e-30)
    labels = ReIDLabels.from_records(records)
    is_infrared = np.array([record.is_infrared for record in records])
    for protocol in protocols:
        if not all(len(queries) and len(gallery) for queries, gallery in protocol.trials):
            raise _build_no_match_error(protocol)
    trials = {
        (protocol_index, trial_index): trial
        for protocol_index, protocol in enumerate(protocols)
        for trial_index, trial in enumerate(protocol.trials)
    }
    scores: dict[TrialKey, list[QueryScores]] = {key: [] for key in trials}

    def score_trials(
        subset: dict[TrialKey, Trial], build_similarity: Callable[[Trial], Similarity]
    ) -> None:
        for key, trial in subset.items():
            protocol = protocols[key[0]]
            scores[key] += _score_trial(protocol, trial, build_similarity(trial), labels, pool)

    # NumPy sorts on one core, but releases the GIL.
    with ThreadPoolExecutor(min(_MAX_THREADS, torch.get_num_threads())) as pool:
        if rerank:
            score_trials(trials, Reranker(features, rerank).build_similarity)
        else:
            for subset in _split_queries(trials, is_infrared):
                # A temporary, so that its matrices are freed before the next ones are allocated.
                score_trials(subset, _CosineSimilarityFactory(features, subset, is_infrared).build)
    return {
        protocol.name: _summarize_protocol(
            protocol,
            [_concatenate_scores(blocks) for key, blocks in scores.items() if key[0] == index],
            records,
        )
        for index, protocol in enumerate(protocols)
    }


def _split_queries(
    trials: dict[TrialKey, Trial], is_infrared: np.ndarray
) -> Iterator[dict[TrialKey, Trial]]:
    """Split the trials by query, so that each subset's visible x infrared product is bounded."""
    visible, infrared = _get_used_indices(trials.values(), is_infrared)
    split_count = math.ceil(len(visible) * len(infrared) / _MAX_SHARED_ELEMENTS)
    if split_count <= 1 or len(trials) == 1:  # a single trial needs no shared product
        yield trials
        return
    for indices in (*np.array_split(visible, split_count), *np.array_split(infrared, split_count)):
        subset = {
            key: Trial(queries, trial.gallery)
            for key, trial in trials.items()
            if len(queries := trial.queries[np.isin(trial.queries, indices)])
        }
        if subset:
            yield subset


def _get_used_indices(
    trials: Iterable[Trial], is_infrared: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the visible and the infrared indices that occur in any trial."""
    used = np.unique(np.concatenate([indices for trial in trials for indices in trial]))
    return used[~is_infrared[used]], used[is_infrared[used]]


def _score_trial(
    protocol: Protocol, trial: Trial, similarity: Similarity, labels: ReIDLabels, pool: Executor
) -> list[QueryScores]:
    gallery = labels.take(trial.gallery)

    def score_block(indices: np.ndarray) -> QueryScores:
        queries = labels.take(indices)
        ignored = protocol.ignore(queries, gallery) if protocol.ignore else None
        return score_queries(
            similarity(indices), queries, gallery, ignored, protocol.cmc_by_identity
        )

    block_size = max(_MIN_BLOCK_QUERIES, _BLOCK_ELEMENTS // len(trial.gallery))
    blocks = np.array_split(trial.queries, math.ceil(len(trial.queries) / block_size))
    return list(pool.map(score_block, blocks))


def _concatenate_scores(blocks: Sequence[QueryScores]) -> QueryScores:
    return QueryScores(*map(np.concatenate, zip(*blocks, strict=True)))


class _CosineSimilarityFactory:
    """Builds the similarity function of each of `trials`, from features of unit length.

    Several trials, in either direction, are slices of one shared visible x infrared product.
    A single trial is computed block by block instead, which needs less memory.
    """

    def __init__(
        self, features: Tensor, trials: dict[TrialKey, Trial], is_infrared: np.ndarray
    ) -> None:
        self.features, self.is_infrared = features, is_infrared
        self.is_shared = len(trials) > 1
        if self.is_shared:
            visible, infrared = _get_used_indices(trials.values(), is_infrared)
            product = (features[visible] @ features[infrared].T).cpu().numpy()
            self.matrices = product, cv2.transpose(product)  # indexed by the rows' `is_infrared`
            self.positions = np.zeros(len(features), int)  # from a record index to a matrix row
            self.positions[visible] = np.arange(len(visible))
            self.positions[infrared] = np.arange(len(infrared))

    def build(self, trial: Trial) -> Similarity:
        return self._slice_product(trial) if self.is_shared else self._multiply_features(trial)

    def _multiply_features(self, trial: Trial) -> Similarity:
        gallery = self.features[trial.gallery]
        return lambda indices: (self.features[indices] @ gallery.T).cpu().numpy()

    def _slice_product(self, trial: Trial) -> Similarity:
        gallery_modality = int(self.is_infrared[trial.gallery[0]])
        gallery = self.positions[trial.gallery]
        # Gathering rows is much faster than gathering columns, so select the smaller set as rows.
        if len(trial.queries) <= len(gallery):
            matrix = self.matrices[1 - gallery_modality]
            return lambda indices: matrix[self.positions[indices]].take(gallery, axis=1)
        matrix = cv2.transpose(self.matrices[gallery_modality][gallery])
        return lambda indices: matrix[self.positions[indices]]


def _build_no_match_error(protocol: Protocol) -> MUCGError:
    return MUCGError(f'No query of protocol "{protocol.name}" has a match in its gallery.')


def _summarize_protocol(
    protocol: Protocol, trials: Sequence[QueryScores], records: Sequence[ImageRecord]
) -> dict[str, Any]:
    if not all(len(trial.first_match) for trial in trials):
        raise _build_no_match_error(protocol)
    ranks = np.arange(1, CMC_LENGTH + 1)[:, None]
    cmc = 100 * np.array([(trial.first_match <= ranks).mean(1) for trial in trials])
    values = {
        'rank1': cmc[:, 0],
        'rank10': cmc[:, 9],
        'rank20': cmc[:, 19],
        'mAP': 100 * np.array([trial.average_precision.mean() for trial in trials]),
        'mINP': 100 * np.array([trial.inverse_negative_penalty.mean() for trial in trials]),
    }
    query, gallery = (
        {'modality': MODALITIES[records[indices[0]].is_infrared], 'size': len(indices)}
        for indices in protocol.trials[0]
    )
    return {
        'query': query,
        'gallery': gallery,
        'valid_queries': len(trials[0].first_match),
        'trials': len(trials),
        'cmc_counts': 'identities' if protocol.cmc_by_identity else 'images',
        'mean': {name: float(value.mean()) for name, value in values.items()},
        'std': {name: float(v.std(ddof=1)) for name, v in values.items() if len(trials) > 1},
        'cmc': cmc.mean(0).tolist(),
    }


def flatten_metrics(protocols: dict[str, dict[str, Any]]) -> dict[str, float]:
    """Return the means in the result of `score_protocols`, keyed by `<protocol>/<metric>`."""
    return {
        f'{name}/{metric}': value
        for name, protocol in protocols.items()
        for metric, value in protocol['mean'].items()
    }
