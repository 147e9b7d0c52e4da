import pytest
import torch
from support import assert_close_with_gradients, make_head_inputs

from mucg_plugin.models import heads

pytestmark = pytest.mark.usefixtures('torch_seed')


@pytest.mark.parametrize('power', [1, 2])
def test_loss_equals_equations_10_to_12(power):
    inputs = make_head_inputs(
        labels=torch.tensor([0, 0, 1, 1, 0, 0] * 3)
    )  # identity 0 is sampled twice
    normalized = inputs.embedded[:, 0] / inputs.embedded[:, 0].norm(dim=1, keepdim=True)
    visible, infrared = normalized[:6], normalized[6:12]
    pair_loss = sum((visible[p] - infrared[p]).norm() ** power for p in range(6)) / 6
    identity_indices = ([0, 1, 4, 5], [2, 3])
    center_loss = (
        sum((visible[n].mean(0) - infrared[n].mean(0)).norm() ** power for n in identity_indices)
        / 2
    )
    for use_centers, expected in ((False, pair_loss), (True, center_loss)):
        actual = heads.MCLHead(5, use_centers, squared=power == 2).loss(inputs)['loss_mcl']
        assert_close_with_gradients(actual, 5 * expected, inputs.embedded)


def test_gradient_is_finite_for_equal_features_of_one_identity():
    features, labels = torch.ones(4, 3, requires_grad=True), torch.zeros(4)
    loss = heads.modality_consistency_loss(features, features, labels, squared=False)
    assert loss == 0
    assert torch.autograd.grad(loss, features)[0].isfinite().all()
