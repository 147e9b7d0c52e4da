import numpy as np
import pytest

from mucg_plugin.benchmarks.gallery_search import generate_features
from mucg_plugin.gallery.gallery import Gallery, GalleryEntry
from mucg_plugin.gallery.quantization import quantize_features

(FEATURES,) = generate_features(1000, 1024, seed=0)
(QUERIES,) = generate_features(20, 1024, seed=1)


def build_gallery(identities):
    entries = [GalleryEntry('', identity) for identity in identities]
    return Gallery('visible', entries, quantize_features(FEATURES))


@pytest.fixture(params=[4096, 64], ids=['exhaustive', 'shortlist'], autouse=True)
def shortlist_size(request, monkeypatch):
    monkeypatch.setattr('mucg_plugin.gallery.gallery.SHORTLIST_SIZE', request.param)
    monkeypatch.setattr('mucg_plugin.gallery.gallery.MAX_EXHAUSTIVE_SIZE', 0)


def test_search_finds_the_exact_top_scores():
    results = build_gallery([''] * 1000).search(QUERIES, 4)
    for exact, matches in zip(QUERIES @ FEATURES.T, results, strict=True):
        indices, scores = map(list, zip(*matches, strict=True))
        assert scores == pytest.approx(exact[indices], abs=1e-3)
        assert scores == pytest.approx(np.sort(exact)[:-5:-1], abs=1e-3)


def test_grouping_finds_identities_outside_the_shortlist():
    exact = FEATURES @ QUERIES[0]
    identities = np.full(1000, 'frequent')
    identities[np.argsort(exact)[:3]] = 'rare', 'rare', 'other'
    (matches,) = build_gallery(identities).search(QUERIES[:1], 4, by_identity=True)
    assert [index for index, _ in matches] == np.argsort(exact)[[-1, 2, 1]].tolist()


def test_entries_without_identity_are_not_grouped():
    gallery = build_gallery([''] * 1000)
    assert gallery.search(QUERIES, 3, by_identity=True) == gallery.search(QUERIES, 3)
