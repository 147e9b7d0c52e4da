import pytest
import torch
from support import assert_close_with_gradients, make_head_inputs

from mucg_plugin.models import heads

pytestmark = pytest.mark.usefixtures('torch_seed')


def test_loss_equals_per_anchor_reference():
    inputs = make_head_inputs()
    features, labels, total = inputs.pooled[:12, 0], inputs.labels, 0
    for a in range(12):
        distances = {n: (features[a] - features[n]).norm() for n in range(12) if n != a}
        positive = max(d for n, d in distances.items() if labels[n] == labels[a])
        negative = min(d for n, d in distances.items() if labels[n] != labels[a])
        total += max(positive - negative + 0.3, 0)
    assert_close_with_gradients(
        heads.BatchHardTripletHead().loss(inputs)['loss_triplet'], total / 12, inputs.pooled
    )


def test_gradient_is_finite_for_equal_features_of_one_identity():
    features, labels = torch.ones(4, 3, requires_grad=True), torch.zeros(4)
    loss = heads.batch_hard_triplet_loss(features, labels)
    assert loss == 0
    assert torch.autograd.grad(loss, features)[0].isfinite().all()
