"""Quantized features, which need no training data and fit a million images in 4 GB.

A fixed random rotation makes the values of any feature approximately Gaussian. Each is then stored
as a sign bit and a uniformly quantized magnitude, with one scale per feature that makes the score
unbiased, as in RaBitQ. Gallery files contain these codes: a change needs a new format version.
"""

import hashlib
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.fft

_MAX_CODE_BYTES = 3328  # leaves space for the path and the identity in 4 kB
# By magnitude bits: the step with the least squared error for a standard Gaussian.
_STEP_BY_BITS = {8: 0.0165, 4: 0.1881, 2: 0.586, 1: 0.9957}
_BLOCK_ELEMENTS = 1 << 18  # a decoded block stays in the CPU cache


class FeatureCodes(NamedTuple):
    """The codes of several features, one per row."""

    signs: np.ndarray  # uint8, a set bit for each positive value
    magnitudes: np.ndarray  # uint8, with one or more magnitudes per byte
    scales: np.ndarray  # float32


def rotate_features(features: np.ndarray) -> np.ndarray:
    """Zero-pad (count, channels) features to a multiple of 64, and rotate them."""
    dimension = -(-features.shape[1] // 64) * 64
    # Unlike a random number generator, a hash gives the same signs in every NumPy version.
    random_bytes = np.frombuffer(hashlib.shake_128(b'mucg').digest(features.shape[1]), np.int8)
    flipped = np.where(random_bytes < 0, -features, features).astype(np.float32)
    return scipy.fft.dct(flipped, n=dimension, norm='ortho')


def pack_signs(rotated: np.ndarray) -> np.ndarray:
    """Return the `FeatureCodes.signs` of rotated features."""
    return np.packbits(rotated > 0, axis=1)


def quantize_features(features: np.ndarray) -> FeatureCodes:
    """Quantize L2-normalized (count, channels) features."""
    rotated = rotate_features(features)
    dimension, absolute = rotated.shape[1], np.abs(rotated)
    bits = next((b for b in _STEP_BY_BITS if dimension * (b + 1) <= 8 * _MAX_CODE_BYTES), 1)
    levels = np.minimum(absolute * (dimension**0.5 / _STEP_BY_BITS[bits]), 2**bits - 1)
    levels = levels.astype(np.uint8)
    shifts = _get_shifts(bits)
    magnitudes = sum(levels[:, n :: len(shifts)] << shift for n, shift in enumerate(shifts))
    scales = 1 / np.vecdot(levels + np.float32(0.5), absolute)
    return FeatureCodes(pack_signs(rotated), np.asarray(magnitudes), scales)


def compute_scores(rotated: np.ndarray, codes: FeatureCodes, indices: np.ndarray) -> np.ndarray:
    """Return the (queries, indices) dot products of rotated queries with rows of `codes`."""
    sign_table = _build_byte_table(1) * 2 - 2
    magnitude_table = _build_byte_table(codes.magnitudes.shape[1] // codes.signs.shape[1])
    scores = np.empty((len(rotated), len(indices)), np.float32)
    block_size = max(len(rotated), _BLOCK_ELEMENTS // rotated.shape[1])
    for start in range(0, len(indices), block_size):
        rows = indices[start : start + block_size]
        values = magnitude_table.take(codes.magnitudes[rows], 0).reshape(len(rows), -1)
        values *= sign_table.take(codes.signs[rows], 0).reshape(len(rows), -1)
        # A single query runs in a thread pool, in which a matrix product would start more threads.
        products = np.vecdot(rotated, values) if len(rotated) == 1 else rotated @ values.T
        scores[:, start : start + block_size] = products
    return (scores * codes.scales[indices]).clip(-1, 1)


def _get_shifts(bits: int) -> range:
    return range(8 - bits, -1, -bits)


@cache
def _build_byte_table(bits: int) -> np.ndarray:
    """Return, for each byte, the centers of the quantization intervals of its bit fields."""
    fields = (np.arange(256)[:, None] >> np.array(_get_shifts(bits))) % 2**bits
    return (fields + 0.5).astype(np.float32)
