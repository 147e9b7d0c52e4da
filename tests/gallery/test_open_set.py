import numpy as np
import pytest
from scipy import stats

from mucg_plugin import MUCGError
from mucg_plugin.gallery.gallery import Gallery, GalleryEntry
from mucg_plugin.gallery.open_set import (
    OpenSetScores,
    average_windows,
    compute_open_set_scores,
    compute_rate_interval,
)
from mucg_plugin.gallery.quantization import quantize_features


@pytest.mark.parametrize('correlation', [0, 0.5, 0.9])
@pytest.mark.parametrize('rate', [0.01, 0.1])
def test_interval_covers_the_true_rate_of_correlated_queries(correlation, rate):
    rng, identities, covered = np.random.default_rng(0), np.arange(20).repeat(25), []
    for _ in range(200):
        impostor = correlation**0.5 * rng.normal(size=20)[identities]
        impostor += (1 - correlation) ** 0.5 * rng.normal(size=500)
        calibration = OpenSetScores(identities, impostor, impostor).calibrate_threshold(rate)
        low, high = calibration.interval
        covered.append(low <= stats.norm.sf(calibration.threshold) <= high)
    assert np.mean(covered) >= 0.93


def test_interval_of_identical_images_is_that_of_their_identities():
    identities = np.arange(20).repeat(50)
    actual = compute_rate_interval(identities / 20, 17 / 20, identities)
    assert actual == pytest.approx(stats.binomtest(3, 20).proportion_ci())


def test_threshold_gives_the_requested_rate_on_average():
    rng = np.random.default_rng(0)
    thresholds = [
        OpenSetScores(None, rng.uniform(size=19), None).compute_threshold(0.1) for _ in range(2000)
    ]
    assert 1 - np.mean(thresholds) == pytest.approx(0.1, abs=0.005)


def test_too_few_queries_are_rejected():
    with pytest.raises(MUCGError, match='at least 99 labeled query images, not 98'):
        OpenSetScores(np.arange(98), np.zeros(98), np.zeros(98)).calibrate_threshold(0.01)


def test_identification_needs_the_first_rank_and_the_threshold():
    impostor, genuine = np.array([0.1, 0.9, 0.1, 0.1]), np.array([0.6, 0.6, 0.4, np.nan])
    rate = OpenSetScores(np.arange(4), impostor, genuine).compute_identification_rate(0.5)
    assert rate == pytest.approx(1 / 3)


def test_impostor_score_excludes_the_identity_of_the_query():
    basis = np.eye(64, dtype=np.float32)
    entries = [GalleryEntry('', identity) for identity in ('anna', 'anna', 'bert')]
    gallery = Gallery('visible', entries, quantize_features(basis[:3]))
    queries = np.tile(np.float32([0.7, 0.6, 0.3, 0.2]) @ basis[:4], (2, 1))
    scores = compute_open_set_scores(gallery, queries, ['anna', 'carl'], basis[3:4], ['carl'])
    assert scores.impostor == pytest.approx([0.3, 0.7], abs=0.01)
    assert scores.genuine == pytest.approx([np.nan, 0.2], nan_ok=True)


def test_windows_stay_within_an_identity():
    features = np.array([[0.0], [100], [3], [6], [12], [200]])
    actual = average_windows(features, ['a', 'b', 'a', 'a', 'a', 'b'], 3)
    assert actual[:, 0].tolist() == [3, 150, 3, 7, 7, 150]
