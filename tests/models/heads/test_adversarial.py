import math

import pytest
import torch
from support import assert_close_with_gradients, make_head_inputs, make_leaf_tensor
from torch.testing import assert_close

from mucg_plugin.models import heads

pytestmark = pytest.mark.usefixtures('torch_seed')


def test_gradient_is_reversed_for_features_but_not_for_discriminator():
    head, means = (
        heads.ModalityAdversarialHead([3, 5]).double().eval(),
        [make_leaf_tensor(12, 3), make_leaf_tensor(12, 5)],
    )
    actual = head.loss(make_head_inputs(stage_means=means, progress=1000 / 55000))[
        'loss_adversarial'
    ]
    p = head.discriminator(head.neck(torch.cat(means, 1))).sigmoid()
    expected = -(p[:6].log().sum() + (1 - p[6:]).log().sum()) / 12
    assert_close_with_gradients(actual, expected, head.discriminator[0].weight)
    strength = 2 / (1 + math.exp(-1)) - 1  # OTLA's at step 1000
    (reversed_gradient,), (gradient,) = (
        torch.autograd.grad(y, means[0]) for y in (actual, expected)
    )
    assert_close(reversed_gradient, -strength * gradient)
