import numpy as np
import pytest
import torch
from torch.nn import functional as F

from mucg_plugin import MUCGError
from mucg_plugin.benchmarks.baselines import score_protocols_in_loop, score_queries_in_loop
from mucg_plugin.evaluation import scoring
from mucg_plugin.evaluation.protocols import (
    Protocol,
    ReIDLabels,
    Trial,
    build_bidirectional_protocols,
)
from mucg_plugin.evaluation.reranking import Reranker
from mucg_plugin.structures.image_record import ImageRecord

RECORDS = [ImageRecord('', index < 200, str(index % 23), index % 5) for index in range(400)]
FEATURES = torch.from_numpy(np.random.default_rng(0).normal(size=(400, 8)))


def get_same_camera_mask(queries, gallery):
    return queries.camera[:, None] == gallery.camera


def build_sampled_protocol(trial_count):
    rng = np.random.default_rng(0)
    trials = [
        Trial(rng.permutation(200)[:150], 200 + rng.permutation(200)[:50])
        for _ in range(trial_count)
    ]
    return Protocol('sampled', trials, True, get_same_camera_mask)


@pytest.fixture(autouse=True)
def _use_small_blocks(monkeypatch):
    monkeypatch.setattr(scoring, '_MIN_BLOCK_QUERIES', 64)
    monkeypatch.setattr(scoring, '_BLOCK_ELEMENTS', 1)


@pytest.mark.parametrize('shared_elements', [150, 15_000, 10**6])
def test_scores_equal_reference_for_any_shared_product_size(monkeypatch, shared_elements):
    monkeypatch.setattr(scoring, '_MAX_SHARED_ELEMENTS', shared_elements)
    protocols = [*build_bidirectional_protocols(RECORDS), build_sampled_protocol(3)]
    actual = scoring.flatten_metrics(scoring.score_protocols(FEATURES, RECORDS, protocols))
    assert actual == pytest.approx(score_protocols_in_loop(FEATURES, RECORDS, protocols))


def test_single_trial_equals_reference():
    protocols = [build_sampled_protocol(1)]
    actual = scoring.flatten_metrics(scoring.score_protocols(FEATURES, RECORDS, protocols))
    assert actual == pytest.approx(score_protocols_in_loop(FEATURES, RECORDS, protocols))


def test_rerank_scores_the_reranked_similarity():
    protocol = build_sampled_protocol(1)
    queries, gallery = protocol.trials[0]
    features, labels = F.normalize(FEATURES.float()), ReIDLabels.from_records(RECORDS)
    similarity = Reranker(features, True).build_similarity(protocol.trials[0])(queries)
    expected = score_queries_in_loop(
        similarity, labels.take(queries), labels.take(gallery), protocol
    )
    actual = scoring.score_protocols(FEATURES, RECORDS, [protocol], rerank=True)
    assert actual['sampled']['mean']['mAP'] == pytest.approx(100 * expected[:, 1].mean())


def test_protocol_without_valid_query_is_an_error():
    records = [ImageRecord('', False, 'a'), ImageRecord('', True, 'b')]
    with pytest.raises(MUCGError, match='No query'):
        scoring.score_protocols(torch.eye(2), records, build_bidirectional_protocols(records))
