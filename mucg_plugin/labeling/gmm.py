"""Confidence in a label, from the distribution of losses (Eq. 5 and 6)."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_BLOCK_SIZE = 8192


class GMMResult(NamedTuple):
    """The result of `fit_loss_mixture`."""

    confidence: Tensor  # (images,), the posterior of the low-loss component
    summary: dict[str, float]  # the fitted components, on losses scaled to [0, 1]


def compute_label_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Return each image's cross-entropy, computed in blocks to bound the temporary memory.

    Args:
        logits: (images, classes).
        labels: (images,). NO_LABEL is read as class 0.

    Returns:
        (images,) losses on the CPU.
    """
    targets = labels.clamp(min=0).to(logits.device)
    blocks = zip(logits.split(_BLOCK_SIZE), targets.split(_BLOCK_SIZE), strict=True)
    return torch.cat([F.cross_entropy(*block, reduction='none') for block in blocks]).cpu()


def fit_loss_mixture(losses: Tensor) -> GMMResult:
    """Fit a two-component Gaussian mixture to (images,) `losses`, which are on the CPU.

    If the losses are constant, every confidence is 1 and the summary is empty.
    """
    from sklearn.mixture import GaussianMixture  # deferred: the import takes a second

    if len(losses) < 2 or losses.max() - losses.min() < 1e-6:
        return GMMResult(torch.ones_like(losses), {})
    scaled = ((losses - losses.min()) / (losses.max() - losses.min())).double().numpy()[:, None]
    mixture = GaussianMixture(2, tol=1e-2, reg_covar=5e-4, random_state=0).fit(scaled)
    clean, noisy = mixture.means_.ravel().argsort()
    summary = {
        'mixture_clean_mean': float(mixture.means_[clean, 0]),
        'mixture_noisy_mean': float(mixture.means_[noisy, 0]),
        'mixture_clean_weight': float(mixture.weights_[clean]),
    }
    return GMMResult(torch.from_numpy(mixture.predict_proba(scaled)[:, clean]).float(), summary)
