import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch.nn import functional as F
from torch.testing import assert_close

from mucg_plugin.labeling.gmm import compute_label_losses, fit_loss_mixture


@pytest.fixture(autouse=True)
def _set_seed():
    torch.manual_seed(0)


def test_confidence_equals_posterior_of_reference_em():
    losses = torch.cat([0.5 + 0.3 * torch.randn(700), 3 + 0.6 * torch.randn(300)])
    x = ((losses - losses.min()) / (losses.max() - losses.min())).double().numpy()[:, None]
    weights, means, stds = np.array([0.5, 0.5]), np.array([0.1, 0.9]), np.array([0.2, 0.2])
    for _ in range(200):
        joint = weights * norm.pdf(x, means, stds)
        posterior = joint / joint.sum(1, keepdims=True)
        weights, means = posterior.mean(0), (posterior * x).sum(0) / posterior.sum(0)
        stds = np.sqrt((posterior * (x - means) ** 2).sum(0) / posterior.sum(0) + 5e-4)
    assert np.abs(fit_loss_mixture(losses).confidence.numpy() - posterior[:, 0]).mean() < 0.002


@pytest.mark.parametrize('losses', [torch.full((9,), 2.5), torch.ones(1), torch.ones(0)])
def test_constant_losses_give_confidence_one(losses):
    assert fit_loss_mixture(losses).confidence.equal(torch.ones_like(losses))


def test_blockwise_losses_equal_cross_entropy():
    logits, labels = torch.randn(9000, 4), torch.randint(4, (9000,))
    assert_close(
        compute_label_losses(logits, labels), F.cross_entropy(logits, labels, reduction='none')
    )
