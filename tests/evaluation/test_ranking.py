import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import average_precision_score

from mucg_plugin.benchmarks.baselines import score_queries_in_loop
from mucg_plugin.datasets.sysu import _get_sysu_junk_mask
from mucg_plugin.evaluation.protocols import Protocol, ReIDLabels, build_same_camera_mask
from mucg_plugin.evaluation.ranking import score_queries

PROTOCOLS = {
    'sysu': Protocol('', [], True, _get_sysu_junk_mask),
    'regdb': Protocol('', []),
    'llcm': Protocol('', [], True, build_same_camera_mask),
}


def compute_scores(similarity, queries, gallery, protocol):
    ignored = protocol.ignore(queries, gallery) if protocol.ignore else None
    return score_queries(
        similarity.astype(np.float32), queries, gallery, ignored, protocol.cmc_by_identity
    )


@st.composite
def generate_ranking_inputs(draw):
    """Inputs with ties, signed zeros, ignored pairs and queries that have no match."""
    shape = draw(st.integers(1, 12)), draw(st.integers(1, 20))
    identities = st.integers(0, draw(st.integers(0, 8)))
    queries, gallery = (
        ReIDLabels(draw(arrays(int, size, elements=identities, fill=st.nothing())), np.zeros(size))
        for size in shape
    )
    values = st.sampled_from([-1.0, -0.0, 0.0, 0.5]) | st.floats(-1, 1, width=32)
    similarity = draw(arrays(np.float32, shape, elements=values))
    ignored = draw(st.none() | arrays(bool, shape))
    ignore = None if ignored is None else lambda *_: ignored
    return similarity, queries, gallery, Protocol('', [], draw(st.booleans()), ignore)


@pytest.mark.parametrize(
    ('dataset', 'cameras', 'cmc', 'mean_ap', 'mean_inp'),
    [
        ('sysu', [6, 3, 6], [0, 0.5, 1, 1], 0.350000, 0.366667),
        ('regdb', [0, 0, 0], [0, 0, 1, 1], 0.366667, 0.400000),
        ('llcm', [6, 2, 6], [0, 0.5, 1, 1], 0.308333, 0.325000),
    ],
)
def test_scores_equal_public_evaluator(dataset, cameras, cmc, mean_ap, mean_inp):
    gallery = ReIDLabels(np.array([2, 2, 1, 3, 1, 4]), np.array([1, 2, 2, 4, 5, 1]))
    queries = ReIDLabels(np.array([1, 1, 9]), np.array(cameras))
    first, ap, inp = compute_scores(
        np.tile(-np.arange(6), (3, 1)), queries, gallery, PROTOCOLS[dataset]
    )
    assert [(first <= k).mean() for k in (1, 2, 3, 4)] == cmc
    assert (ap.mean(), inp.mean()) == pytest.approx((mean_ap, mean_inp), abs=1e-6)


@settings(max_examples=200)
@given(generate_ranking_inputs())
def test_scores_equal_reference_loop(inputs):
    np.testing.assert_allclose(np.stack(compute_scores(*inputs), 1), score_queries_in_loop(*inputs))


def test_average_precision_equals_scikit_learn():
    rng = np.random.default_rng(0)
    queries = ReIDLabels(np.array([1]), np.zeros(1))
    gallery = ReIDLabels(rng.integers(3, size=40), np.zeros(40))
    similarity = rng.normal(size=(1, 40))
    actual = compute_scores(similarity, queries, gallery, PROTOCOLS['regdb'])
    expected = average_precision_score(gallery.identity == 1, similarity[0])
    assert actual.average_precision[0] == pytest.approx(expected)
