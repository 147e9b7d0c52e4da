"""Labels by optimal transport (Eq. 1 and 2).

The plan is `softmax(gamma * (logits + offsets))` row by row: the offsets are Eq. 1's class scales
as logarithms, and the softmax supplies its image scales. Only the offsets are unknown.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

# Kernel entries and scales stay inside these exponents, so that float32 neither overflows
# nor slows down on denormal numbers.
_KERNEL_FLOOR = -50.0
_MAX_LOG_SCALE = 15.0
_COARSE_TOLERANCE = 0.05
_COARSE_LOGIT_RANGE = 20.0
# A CPU block fits in the cache. A GPU block only bounds the temporary memory.
_CPU_BLOCK_ELEMENTS, _GPU_BLOCK_ELEMENTS = 1 << 18, 1 << 26


class SinkhornResult(NamedTuple):
    """The result of `solve_sinkhorn`, on the device of the logits."""

    labels: Tensor  # (images,)
    offsets: Tensor  # (classes,), added to the logits
    error: float  # the largest relative error of a class marginal
    converged: bool


def solve_sinkhorn(
    logits: Tensor,
    gamma: float = 25.0,
    balance: float = math.inf,
    tolerance: float = 1e-3,
    max_iterations: int = 5000,
) -> SinkhornResult:
    """Assign each image to a class by entropic optimal transport.

    Args:
        logits: (images, classes).
        gamma: The exponent of Eq. 1, the inverse of the entropic regularization.
        balance: The weight of a KL penalty on unequal class sizes. Infinity requires equal sizes,
            as in the paper.
        tolerance: The largest accepted relative error of a class marginal.
        max_iterations: The limit for each annealing stage. At the limit, the last iterate is used.
    """
    logits = logits.float()
    kernel = torch.empty_like(logits)
    offsets = logits.new_zeros(logits.shape[1])
    # A wide logit range converges slowly at the full gamma, so anneal from a smaller gamma.
    logit_range = gamma * float((logits.amax(1) - logits.amin(1)).mean())
    halving_count = math.ceil(math.log2(max(logit_range / _COARSE_LOGIT_RANGE, 1)))
    for halving in range(halving_count, -1, -1):
        stage_tolerance = _COARSE_TOLERANCE if halving else tolerance
        offsets, error = _solve_offsets(
            logits, kernel, offsets, gamma / 2**halving, balance, stage_tolerance, max_iterations
        )
    return SinkhornResult(_assign_labels(logits, offsets), offsets, error, error <= tolerance)


def _solve_offsets(
    logits: Tensor,
    kernel: Tensor,
    offsets: Tensor,
    gamma: float,
    balance: float,
    tolerance: float,
    max_iterations: int,
) -> tuple[Tensor, float]:
    """Sinkhorn's iteration, with Nesterov momentum that restarts when it opposes the gradient."""
    image_count, class_count = logits.shape
    relaxation = 1 / (gamma * balance)
    _fill_kernel(kernel, logits, offsets, gamma)
    log_scale, previous = torch.zeros_like(offsets), torch.zeros_like(offsets)
    error, momentum_steps = math.inf, 0
    for _ in range(max_iterations):
        scale = log_scale.exp()
        marginal = scale * ((kernel @ scale).reciprocal() @ kernel) * (class_count / image_count)
        residual = marginal.log() + relaxation * (gamma * offsets + log_scale)
        if relaxation:
            residual -= residual.mean()  # the plan is invariant to a shift of all offsets
        error = float(residual.expm1().abs().max())
        if error <= tolerance:
            break
        updated = log_scale - residual.clamp(-_MAX_LOG_SCALE, _MAX_LOG_SCALE) / (1 + relaxation)
        momentum_steps = 0 if residual @ (updated - previous) > 0 else momentum_steps + 1
        log_scale, previous = (
            updated + (updated - previous) * (momentum_steps / (momentum_steps + 3)),
            updated,
        )
        if log_scale.abs().max() > _MAX_LOG_SCALE:
            offsets, previous = offsets + log_scale / gamma, previous - log_scale
            log_scale = torch.zeros_like(offsets)
            _fill_kernel(kernel, logits, offsets, gamma)
    return offsets + log_scale / gamma, error


def _split_blocks(matrix: Tensor) -> tuple[Tensor, ...]:
    block_elements = _CPU_BLOCK_ELEMENTS if matrix.is_cpu else _GPU_BLOCK_ELEMENTS
    return matrix.split(max(1, block_elements // matrix.shape[1]))


def _fill_kernel(kernel: Tensor, logits: Tensor, offsets: Tensor, gamma: float) -> None:
    for out, block in zip(_split_blocks(kernel), _split_blocks(logits), strict=True):
        torch.add(gamma * offsets, block, alpha=gamma, out=out)
        out.sub_(out.amax(1, keepdim=True)).clamp_(min=_KERNEL_FLOOR).exp_()


def _assign_labels(logits: Tensor, offsets: Tensor) -> Tensor:
    """Eq. 2. Ties are broken at random; otherwise equal logits would all be assigned class 0."""
    generator = torch.Generator().manual_seed(0)
    classes = torch.arange(len(offsets), dtype=torch.float32, device=logits.device)
    labels = []
    for block in _split_blocks(logits):
        scores = block + offsets
        is_best = scores.ge_(scores.amax(1, keepdim=True) - 1e-6)
        # On a CPU, this maximum is several times faster than argmax.
        block_labels, is_tied = (is_best * classes).amax(1).long(), is_best.sum(1) > 1
        noise = torch.rand(int(is_tied.sum()), len(offsets), generator=generator)
        block_labels[is_tied] = (noise.to(logits.device) + is_best[is_tied]).argmax(1)
        labels.append(block_labels)
    return torch.cat(labels)
