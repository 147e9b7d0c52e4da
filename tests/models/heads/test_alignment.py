import pytest
from support import assert_close_with_gradients, make_head_inputs
from torch.nn import functional as F

from mucg_plugin.models import heads

pytestmark = pytest.mark.usefixtures('torch_seed')


def test_loss_equals_reference_kl_divergences():
    inputs = make_head_inputs()
    visible, infrared = inputs.logits[:6, 0], inputs.logits[6:12, 0]

    def apply_attention(a, b):
        return F.cosine_similarity(a[:, None], b[None], dim=2).softmax(1) @ b

    def compute_kl_divergence(p, q):
        return (p.softmax(1) * (p.softmax(1) / q.softmax(1)).log()).sum(1).mean()

    expected = 0.1 * compute_kl_divergence(
        visible, apply_attention(visible, infrared)
    ) + 0.5 * compute_kl_divergence(
        apply_attention(infrared, visible), apply_attention(infrared, infrared)
    )
    assert_close_with_gradients(
        heads.PredictionAlignmentHead().loss(inputs)['loss_alignment'], expected, inputs.logits
    )
