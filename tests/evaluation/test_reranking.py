import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_cli_error, run_cli, run_evaluation, run_training
from torch.nn import functional as F

from mucg_plugin.evaluation import reranking
from mucg_plugin.evaluation.protocols import Trial, build_bidirectional_protocols
from mucg_plugin.evaluation.reranking import Reranker
from mucg_plugin.evaluation.scoring import score_protocols
from mucg_plugin.structures.image_record import ImageRecord
from mucg_plugin.utils import k_reciprocal


def make_features(count, seed=0):
    return F.normalize(torch.randn(count, 6, generator=torch.Generator().manual_seed(seed)))


def rerank_in_loop(queries, gallery, rerank):
    """Return the (queries, gallery) distances from Python sets and dense float64 matrices."""
    features = torch.cat([queries, gallery]).double()
    distance = torch.cdist(features, features).square().numpy()
    distance /= distance.max(1, keepdims=True)
    images = range(len(features))
    is_balanced = rerank == 'cross-modality'
    groups = [images[: len(queries)], images[len(queries) :]] if is_balanced else [images]

    def find_nearest(i, count):
        key = distance[i].__getitem__
        return sorted((j for group in groups for j in sorted(group, key=key)[:count]), key=key)

    nearest = [find_nearest(i, 15 if is_balanced else 21) for i in images]

    def find_reciprocal_neighbors(i, length):
        return {j for j in nearest[i][:length] if i in nearest[j][:length]}

    encoding = np.zeros_like(distance)
    for i in images:
        neighbors = find_reciprocal_neighbors(i, None)
        half_sets = [find_reciprocal_neighbors(j, 16 if is_balanced else 11) for j in neighbors]
        members = list(
            neighbors.union(*(h for h in half_sets if 3 * len(h & neighbors) > 2 * len(h)))
        )
        weights = np.exp(-distance[i, members])
        encoding[i, members] = weights / weights.sum()
    encoding = np.array([encoding[find_nearest(i, 6)].mean(0) for i in images])
    jaccard = np.array(
        [
            1 - np.minimum(row, encoding).sum(1) / np.maximum(row, encoding).sum(1)
            for row in encoding
        ]
    )
    return (0.7 * jaccard + 0.3 * distance)[: len(queries), len(queries) :]


def assert_equals_reference(reranker, trial, rerank):
    expected = rerank_in_loop(*(reranker.features[indices] for indices in trial), rerank)
    actual = 1 - reranker.build_similarity(trial)(trial.queries)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize('rerank', [True, 'cross-modality'])
@settings(max_examples=15)
@given(query_count=st.integers(1, 50), gallery_count=st.integers(1, 50), seed=st.integers(0, 99))
def test_reranking_equals_dense_reference(rerank, query_count, gallery_count, seed):
    features = make_features(query_count + gallery_count, seed)
    trial = Trial(*np.split(np.random.default_rng(seed).permutation(len(features)), [query_count]))
    assert_equals_reference(Reranker(features, rerank), trial, rerank)


@pytest.mark.parametrize('rerank', [True, 'cross-modality'])
def test_blockwise_reranking_equals_dense_reference(monkeypatch, rerank):
    monkeypatch.setattr(reranking, '_MAX_DENSE_ELEMENTS', 0)
    monkeypatch.setattr(k_reciprocal, '_BLOCK_ELEMENTS', 7 * 90)
    trial = Trial(np.arange(30), np.arange(30, 90))
    assert_equals_reference(Reranker(make_features(90), rerank), trial, rerank)


def test_trial_does_not_depend_on_earlier_trials():
    reranker = Reranker(make_features(90), 'cross-modality')
    for query_start, gallery_start in ((0, 30), (0, 60), (30, 60)):
        trial = Trial(np.arange(30) + query_start, np.arange(30) + gallery_start)
        assert_equals_reference(reranker, trial, 'cross-modality')


@pytest.mark.parametrize('rerank', [True, 'cross-modality'])
def test_identical_features_have_finite_similarity(rerank):
    trial = Trial(np.arange(40), np.arange(40, 80))
    similarity = Reranker(make_features(1).repeat(80, 1), rerank).build_similarity(trial)
    assert np.isfinite(similarity(trial.queries)).all()


def test_only_cross_modality_reranking_uses_neighbors_across_large_modality_gap():
    generator = torch.Generator().manual_seed(0)
    identities, is_infrared = torch.arange(400) % 10, torch.arange(400) >= 200
    centers = torch.randn(10, 32, generator=generator)
    features = centers[identities] + 1.3 * torch.randn(400, 32, generator=generator)
    features = torch.cat([F.normalize(features), 2 * is_infrared[:, None] - 1], 1)
    records = [ImageRecord('', index >= 200, str(index % 10)) for index in range(400)]
    protocols = build_bidirectional_protocols(records)[:1]
    plain, standard, balanced = (
        score_protocols(features, records, protocols, rerank)['ir2vis']['mean']['mAP']
        for rerank in (False, True, 'cross-modality')
    )
    assert standard == pytest.approx(plain, abs=0.1)
    assert balanced > plain + 10


def test_commands_agree_and_record_cross_modality_reranking(
    trained_work_dir, dataset_root, tmp_path
):
    flag, features_path = '--cross-modality-rerank', tmp_path / 'features.npz'
    checkpoint, scores_path = trained_work_dir / 'epoch_2.pth', tmp_path / 'scores.json'
    tested = run_evaluation(checkpoint, dataset_root, tmp_path, flag, '--features', features_path)
    arguments = 'mucg_custom', features_path, '--data-root', dataset_root, '--out', scores_path
    run_cli('score-features', flag, *arguments)
    scored = json.loads(scores_path.read_text())
    assert tested['test_time_extras'] == scored['test_time_extras'] == ['cross-modality re-ranking']
    assert tested['metrics'] == scored['metrics']


def test_unknown_reranking_stops_run_before_training(dataset_root, tmp_path):
    with assert_cli_error("rerank must be False, True or 'cross-modality', not 'no'"):
        run_training(dataset_root, tmp_path, 'test_evaluator.rerank=no')
    assert not list(tmp_path.glob('*.pth'))
