from unittest import mock

import pytest
import torch
from mmpretrain.registry import MODELS
from support import assert_close_with_gradients, make_leaf_tensor
from torch.nn import functional as F
from torch.testing import assert_close

from mucg_plugin.models import winograd
from mucg_plugin.models.two_stream import TwoStreamBackbone
from mucg_plugin.models.winograd import winograd_conv2d

pytestmark = pytest.mark.usefixtures('torch_seed')


@pytest.mark.parametrize('size', [(24, 12), (18, 9), (4, 2), (1, 5)])
def test_function_equals_conv2d(size):
    maps, weight, bias = (
        make_leaf_tensor(2, 3, *size),
        make_leaf_tensor(4, 3, 3, 3),
        make_leaf_tensor(4),
    )
    expected = F.conv2d(maps, weight, bias, padding=1)
    assert_close_with_gradients(winograd_conv2d(maps, weight, bias), expected, maps, weight, bias)


def test_backbone_output_and_gradients_equal_unmodified_network():
    # Stage 2 has 128 channels and 2 x 17 x 9 pixels, which exceeds both size thresholds.
    cfg = {
        'type': 'ResNet',
        'depth': 18,
        'num_stages': 2,
        'strides': (1, 2),
        'dilations': (1, 1),
        'out_indices': (1,),
    }
    # In float32, rounding can move an activation across ReLU's threshold and change a gradient.
    backbone, reference = TwoStreamBackbone(cfg, False).double(), MODELS.build(cfg).double()
    backbone.network.load_state_dict(reference.state_dict())
    images = make_leaf_tensor(2, 3, 136, 72)
    with mock.patch.object(winograd, 'winograd_conv2d', wraps=winograd_conv2d) as spy:
        (expected,) = reference(images)
        assert spy.call_count == 0
        actual = backbone(images, None)
        assert spy.call_count == 3
    assert_close(actual, expected)
    output_gradient = torch.randn_like(expected)
    assert_close(
        torch.autograd.grad(actual, [images, *backbone.parameters()], output_gradient),
        torch.autograd.grad(expected, [images, *reference.parameters()], output_gradient),
    )


@pytest.mark.parametrize(
    'options',
    [
        {},
        {'kernel_size': 5},
        {'stride': 2},
        {'dilation': 2},
        {'padding': 0},
        {'padding_mode': 'reflect'},
        {'groups': 2},
    ],
)
def test_conversion_preserves_float32_output_of_any_convolution(options):
    layer = torch.nn.Conv2d(128, 8, **{'kernel_size': 3, 'padding': 1, **options})
    maps = torch.randn(2, 128, 18, 9)
    expected = layer(maps)
    winograd.enable_winograd(layer)
    assert isinstance(layer, winograd.WinogradConv2d) == (not options)
    assert_close(layer(maps), expected, rtol=0, atol=1e-4)
