import pytest
from support import assert_close_with_gradients, make_leaf_tensor
from torch.nn import functional as F

from mucg_plugin import MUCGError
from mucg_plugin.models import DIMGNeck
from mucg_plugin.models.dimg import compute_pooled_depthwise_conv

pytestmark = pytest.mark.usefixtures('torch_seed')


@pytest.mark.parametrize('size', [(24, 12), (18, 9), (1, 1), (70, 3)])
def test_pooled_convolution_equals_mean_of_conv2d(size):
    maps, kernel = make_leaf_tensor(2, 3, *size), make_leaf_tensor(3, 63, 63)
    expected = F.conv2d(maps, kernel[:, None], padding=31, groups=3).mean((2, 3))
    assert_close_with_gradients(compute_pooled_depthwise_conv(maps, kernel), expected, maps, kernel)


@pytest.mark.parametrize('bounded', [False, True])
def test_intermediate_features_equal_equations_3_and_4(bounded):
    neck = DIMGNeck([0, 0, 0, 8], bounded=bounded).double()
    visible, infrared = make_leaf_tensor(4, 8, 6, 3), make_leaf_tensor(4, 8, 6, 3)
    pooled = sum(
        F.conv2d(maps, neck.kernel[:, None], padding=31, groups=8).mean((2, 3))
        for maps in (visible, infrared)
    )
    scores = neck.mlp[2](neck.mlp[0](pooled).relu())
    if bounded:
        scores = (scores - scores.mean(0)) / (scores.var(0, correction=0) + 1e-5).sqrt()
    w = scores.softmax(1)[:, :, None, None, None]
    expected = w[:, 0] * visible + w[:, 1] * infrared
    assert_close_with_gradients(
        neck(visible, infrared)[0], expected, visible, infrared, *neck.parameters()
    )


@pytest.mark.parametrize(('name', 'value'), [('after_stage', 4), ('kernel_size', 2)])
def test_invalid_option_raises(name, value):
    with pytest.raises(MUCGError, match=f'{name}={value}'):
        DIMGNeck([8, 8, 8, 8], **{name: value})


@pytest.mark.parametrize('after_stage', [-1, 0, 2, 99])
def test_impossible_stage_of_a_single_stage_backbone_raises(after_stage):
    with pytest.raises(MUCGError, match='after_stage'):
        DIMGNeck([3, 8], after_stage)
