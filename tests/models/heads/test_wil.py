import pytest
import torch
from support import assert_close_with_gradients, make_head_inputs

from mucg_plugin.models import heads

pytestmark = pytest.mark.usefixtures('torch_seed')


def compute_reference_loss(logits, labels, confidence, threshold):
    total = 0
    for sample_logits, label, w in zip(logits, labels, confidence, strict=True):
        p = sample_logits.exp()[label] / sample_logits.exp().sum()
        positive, negative = (w, 0) if threshold is None or w > threshold else (0, 1)
        total += positive * p.log() + negative * (1 - p).log()
    return -total / len(labels)


@pytest.mark.parametrize('threshold', [0.1, None])
def test_losses_equal_equations_7_to_9_with_weights_of_equation_14(threshold):
    inputs = make_head_inputs()
    losses = heads.WILHead(loss_weight=0.1, threshold=threshold).loss(inputs)
    for group_name, start, weight in (('visible', 0, 1), ('infrared', 6, 0.1), ('mixed', 12, 0.1)):
        samples = slice(start, start + 6)
        parts = [
            compute_reference_loss(
                inputs.logits[samples, part],
                inputs.labels[samples],
                inputs.confidence[samples],
                threshold,
            )
            for part in range(4)
        ]
        assert_close_with_gradients(
            losses[f'loss_id_{group_name}'], weight * sum(parts) / 4, inputs.logits
        )


@pytest.mark.parametrize('confidence', [0.0, 1.0])
def test_loss_is_exact_for_saturated_bfloat16_probabilities(confidence):
    logits = torch.tensor([[200.0, 0], [0, 200]], dtype=torch.bfloat16, requires_grad=True)
    loss = heads.weighted_identification_loss(
        logits, torch.tensor([0, 0]), torch.full((2,), confidence)
    )
    assert loss == 100
    assert torch.autograd.grad(loss, logits)[0].isfinite().all()


def test_label_smoothing_equals_pytorchs_and_skips_negative_learning():
    inputs = make_head_inputs(confidence=torch.tensor([1.0] * 6 + [0.0] * 12))
    actual, unsmoothed = (heads.WILHead(label_smoothing=value).loss(inputs) for value in (0.2, 0))
    expected = torch.nn.functional.cross_entropy(
        inputs.logits[:6].mT, inputs.labels[:6, None].expand(6, 4), label_smoothing=0.2
    )
    assert_close_with_gradients(actual['loss_id_visible'], expected, inputs.logits)
    assert actual['loss_id_infrared'] == unsmoothed['loss_id_infrared']
