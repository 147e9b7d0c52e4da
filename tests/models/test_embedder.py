import pytest
import torch
from support import assert_close_with_gradients, make_leaf_tensor
from torch.nn import functional as F

from mucg_plugin import MUCGError
from mucg_plugin.models import StripeEmbedder

pytestmark = pytest.mark.usefixtures('torch_seed')


@pytest.mark.parametrize('height', [24, 8, 2])
def test_stripes_equal_adaptive_average_pooling(height):
    maps = make_leaf_tensor(3, 5, height, 2)
    expected = torch.cat([F.adaptive_avg_pool2d(maps, (n, 1)) for n in (1, 3)], 2)[..., 0].mT
    assert_close_with_gradients(StripeEmbedder(5).double()(maps)[0], expected, maps)


@pytest.mark.parametrize('power', [1, 3, 4.5])
def test_gem_equals_power_average_pooling(power):
    maps = make_leaf_tensor(3, 5, 6, 2)
    parts = [
        F.lp_pool2d(maps.clamp(min=1e-6), power, (height, 2)) / (2 * height) ** (1 / power)
        for height in (6, 2)
    ]
    pooled = StripeEmbedder(5, gem_power=power).double()(maps)[0]
    assert_close_with_gradients(pooled, torch.cat(parts, 2)[..., 0].mT, maps)


@pytest.mark.parametrize('value', [0, 2e-6, 6e4])
def test_gem_is_finite_over_the_float16_range(value):
    maps = torch.full((2, 5, 6, 2), value, dtype=torch.float16, requires_grad=True)
    pooled = StripeEmbedder(5, gem_power=6)(maps)[0]
    assert pooled.isfinite().all()
    assert torch.autograd.grad(pooled.sum(), maps)[0].isfinite().all()


@pytest.mark.parametrize('power', [0, 7])
def test_gem_power_out_of_range_is_rejected(power):
    with pytest.raises(MUCGError, match='gem_power must be a finite number from 1 to 6'):
        StripeEmbedder(5, gem_power=power)
