import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mucg_plugin.gallery.quantization import compute_scores, quantize_features, rotate_features


def normalize_rows(features):
    return (features / np.linalg.norm(features, axis=1, keepdims=True)).astype(np.float32)


@given(st.integers(1, 300), st.integers(0, 100))
def test_rotation_preserves_dot_products(channels, seed):
    features = normalize_rows(np.random.default_rng(seed).normal(size=(3, channels)))
    rotated = rotate_features(features)
    np.testing.assert_allclose(rotated @ rotated.T, features @ features.T, atol=1e-5)


@pytest.mark.parametrize(
    ('channels', 'tolerance'), [(100, 1e-3), (2048, 2e-4), (4096, 1e-3), (8192, 2.5e-3)]
)
@pytest.mark.parametrize('is_sparse', [False, True])
def test_scores_approximate_exact_cosine(channels, tolerance, is_sparse):
    features = np.random.default_rng(0).normal(size=(80, channels))
    features = normalize_rows(np.maximum(features - 1.3, 0) if is_sparse else features)
    indices = np.arange(79, 9, -1)
    actual = compute_scores(rotate_features(features[:10]), quantize_features(features), indices)
    assert np.sqrt(np.mean((actual - features[:10] @ features[indices].T) ** 2)) < tolerance


def test_codes_of_format_version_1_are_unchanged():
    codes = quantize_features(normalize_rows(np.sin(np.arange(1, 61.0))[None] + 0.3))
    digest = hashlib.sha256(codes.signs.tobytes() + codes.magnitudes.tobytes()).hexdigest()
    assert digest[:16] == '889fa2cf8aa14cde'
