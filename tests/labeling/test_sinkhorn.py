import math

import numpy as np
import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.nn import functional as F
from torch.testing import assert_close

from mucg_plugin.benchmarks.baselines import solve_sinkhorn_float64
from mucg_plugin.labeling.sinkhorn import solve_sinkhorn

GAMMA = 25
# SYSU-MM01's infrared images per training identity.
SYSU_CLASS_SIZES = [20] * 195 + [21] + [40] * 185 + [41] * 7 + [42] * 3 + [43] * 3 + [46]
LOGITS = arrays(
    np.float32,
    st.tuples(st.integers(1, 30), st.integers(1, 8)),
    elements=st.floats(-8, 8, width=32),
).map(torch.from_numpy)


@pytest.fixture(autouse=True)
def _set_seed():
    torch.manual_seed(0)


def compute_plan(logits, result):
    """Return the transport plan, scaled so that each image has mass 1."""
    return (GAMMA * (logits.double() + result.offsets)).softmax(1)


@pytest.mark.parametrize('scale', [0.01, 0.3, 2.0])
def test_balanced_plan_equals_pot_and_float64_iteration(scale):
    logits = scale * (torch.randn(120, 7) + torch.randn(7))
    result = solve_sinkhorn(logits, tolerance=1e-5)
    cost = -logits.double().log_softmax(1).numpy()
    expected = ot.sinkhorn([], [], cost, 1 / GAMMA, numItermax=50000, stopThr=1e-9)
    assert result.converged
    np.testing.assert_allclose(compute_plan(logits, result), 120 * expected, atol=1e-3)
    assert result.labels.tolist() == expected.argmax(1).tolist()
    assert result.labels.equal(solve_sinkhorn_float64(logits, 1e-6))


def test_unbalanced_plan_equals_pot():
    logits = 0.3 * (torch.randn(120, 7) + torch.randn(7))
    result = solve_sinkhorn(logits, balance=0.5, tolerance=1e-5)
    cost = -logits.double().log_softmax(1).numpy()
    marginals = np.full(120, 1 / 120), np.full(7, 1 / 7)
    expected = ot.sinkhorn_unbalanced(
        *marginals, cost, 1 / GAMMA, (math.inf, 0.5), numItermax=9999, stopThr=1e-12
    )
    np.testing.assert_allclose(compute_plan(logits, result), 120 * expected, atol=1e-3)


@pytest.mark.parametrize(('balance', 'minimum', 'maximum'), [(math.inf, 0.83, 0.84), (1, 0.99, 1)])
def test_accuracy_of_perfect_logits_with_sysu_class_sizes(balance, minimum, maximum):
    ground_truth = torch.arange(395).repeat_interleave(torch.tensor(SYSU_CLASS_SIZES))
    logits = 10 * F.one_hot(ground_truth) + torch.randn(len(ground_truth), 395)
    labels = solve_sinkhorn(logits, balance=balance).labels
    assert minimum <= (labels == ground_truth).float().mean() <= maximum


@pytest.mark.parametrize('balance', [math.inf, 1.0])
@pytest.mark.parametrize('noise', [0.0, 0.01])
def test_uniform_logits_leave_no_class_empty(balance, noise):
    labels = solve_sinkhorn(noise * torch.randn(11909, 395), balance=balance).labels
    assert labels.bincount(minlength=395).min() > 0


def test_class_with_zero_probability_reaches_its_marginal():
    logits = 5 * torch.randn(60, 3).bfloat16()
    logits[:, 2] -= 300
    result = solve_sinkhorn(logits)
    assert result.converged
    assert abs((result.labels == 2).sum() - 20) <= 1


def test_iteration_limit_returns_labels_of_last_iterate():
    logits = 5 * torch.randn(100, 9) + 9 * torch.randn(9)
    result = solve_sinkhorn(logits, max_iterations=1)
    assert not result.converged
    assert result.labels.equal((logits + result.offsets).argmax(1))
    assert result.labels.bincount().max() < logits.argmax(1).bincount().max()


@given(LOGITS, st.sampled_from([math.inf, 1.0, 0.01]), st.sampled_from([1, 100]))
def test_result_is_finite(logits, balance, scale):
    result = solve_sinkhorn(scale * logits, balance=balance, max_iterations=20)
    assert result.offsets.isfinite().all()
    assert math.isfinite(result.error)


@given(LOGITS)
def test_class_marginals_are_within_tolerance(logits):
    result = solve_sinkhorn(logits, tolerance=1e-3)
    image_count, class_count = logits.shape
    marginals = compute_plan(logits, result).sum(0) * class_count / image_count
    assert result.converged
    assert (marginals - 1).abs().max() <= 1.1e-3  # with a margin for float32 rounding


@given(LOGITS, arrays(np.float32, (30, 1), elements=st.integers(-20, 20)))
def test_plan_is_invariant_to_per_image_logit_shift(logits, shifts):
    shifted = logits + torch.from_numpy(shifts[: len(logits)])
    expected = compute_plan(logits, solve_sinkhorn(logits))
    assert_close(compute_plan(shifted, solve_sinkhorn(shifted)), expected, atol=0.02, rtol=0)
