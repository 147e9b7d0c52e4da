import torch
from support import build_model, make_random_batch
from torch.testing import assert_close


def test_inference_encoder_cache_is_invalidated_by_training():
    model, (images, info) = build_model(), make_random_batch()
    for _ in range(2):
        model.train()(images, info, mode='loss')  # updates the running statistics
        predictions = model.eval()(images, info, mode='predict')
        assert_close(torch.stack([p['feature'] for p in predictions]), model(images, info))


def test_bfloat16_backbone_gives_float32_losses_within_tolerance():
    expected, actual = (
        build_model(precision=precision)(*make_random_batch(), mode='loss')
        for precision in ('float32', 'bfloat16')
    )
    assert {loss.dtype for loss in actual.values()} == {torch.float32}
    assert actual['loss_mcl'] != expected['loss_mcl']
    assert_close(actual, expected, rtol=0.15, atol=0.02)


def test_gradients_are_channels_last():
    model, (images, info), is_channels_last = build_model(), make_random_batch(), []

    def record_gradient_layout(module, arguments, output):
        output.register_hook(
            lambda gradient: is_channels_last.append(
                gradient.is_contiguous(memory_format=torch.channels_last)
            )
        )

    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.register_forward_hook(record_gradient_layout)
    images = images.contiguous(memory_format=torch.channels_last)
    model.parse_losses(model(images, info, mode='loss'))[0].backward()
    assert is_channels_last == [True] * 21
