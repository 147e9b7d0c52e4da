import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from mucg_plugin.models.grid import pool_grid, select_grid_stages
from mucg_plugin.models.grid_projection import GridProjection
from mucg_plugin.models.whitening import ModalityWhitening


@given(st.integers(1, 40), st.integers(1, 20))
def test_pooling_equals_signed_square_root_of_adaptive_pooling(height, width):
    maps = 100 * torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    pooled = F.adaptive_avg_pool2d(maps, (8, 4)).flatten(2).mT
    expected = pooled.sign() * pooled.abs().sqrt()
    torch.testing.assert_close(pool_grid([maps]), expected, atol=0.02, rtol=1e-3)


@pytest.mark.parametrize(('count', 'expected'), [(4, [2, 3]), (3, [1, 2]), (2, [1, 2]), (1, [1])])
def test_grid_stages(count, expected):
    assert list(select_grid_stages(count)) == expected


def test_projection_matches_new_identities_across_a_channel_rotation(torch_seed):
    identities, rotation = torch.randn(60, 32, 12), torch.linalg.qr(torch.randn(12, 12))[0]
    labels = torch.arange(60).repeat_interleave(4)
    visible = identities[labels] + 0.5 * torch.randn(240, 32, 12)
    infrared = 3 * (identities[labels] + 0.5 * torch.randn(240, 32, 12)) @ rotation + 7
    projection = GridProjection(12)

    def compute_rank1():
        queries = F.normalize(projection(infrared[120:], 1).flatten(1))
        gallery = F.normalize(projection(visible[120:], 0).flatten(1))
        return (labels[120:][(queries @ gallery.T).argmax(1)] == labels[120:]).float().mean()

    assert compute_rank1() < 0.9
    projection.fit([visible[:120], infrared[:120]], [labels[:120]] * 2)
    assert compute_rank1() == 1


def test_whitening_equalizes_the_leading_singular_values(torch_seed):
    features = F.normalize(torch.randn(400, 64) * torch.linspace(5, 0.1, 64).square())
    whitening = ModalityWhitening(64)
    # With one image per class, there is no within-class variation.
    whitening.fit([features] * 2, [torch.arange(400), torch.full((400,), -1)], 8)
    components, expected = whitening.total[1], torch.linalg.svdvals(features)
    actual = torch.linalg.svdvals(features - features @ components.T @ components)
    torch.testing.assert_close(actual, expected.clamp(max=expected[7]), atol=0, rtol=0.02)


def test_whitening_removes_a_within_class_nuisance(torch_seed):
    labels, nuisance = torch.arange(50).repeat_interleave(4), F.normalize(torch.randn(1, 64))
    features = torch.randn(50, 64)[labels] + 0.3 * torch.randn(200, 64)
    features += 20 * torch.randn(200, 1) * nuisance
    whitening = ModalityWhitening(64)

    def compute_precision():
        whitened = whitening(features, 0)
        return (labels[(whitened @ whitened.T).topk(4).indices] == labels[:, None]).float().mean()

    assert compute_precision() < 0.9
    whitening.fit([features] * 2, [labels] * 2, 1)
    assert compute_precision() > 0.97
