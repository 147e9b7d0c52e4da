import re
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmpretrain.registry import MODELS
from support import build_model, load_last_checkpoint, make_random_batch, run_training
from torch.testing import assert_close

from mucg_plugin import MUCGError
from mucg_plugin.models.trained_encoder import TrainedVIReIDEncoder
from mucg_plugin.models.two_stream import (
    TwoStreamBackbone,
    find_early_parameters,
    match_infrared_stems,
)

NARROW_OPTIONS = {'stem_channels': 8, 'base_channels': 8}
SWIN_ARCH = {'embed_dims': 8, 'depths': [1, 2, 1, 1], 'num_heads': [1, 1, 2, 2]}
VIT_ARCH = {'embed_dims': 16, 'num_layers': 5, 'num_heads': 2, 'feedforward_channels': 16}
BACKBONES = [
    {'type': 'ResNet', 'depth': 18},
    {'type': 'ResNetV1d', 'depth': 50, **NARROW_OPTIONS},
    {'type': 'SEResNet', 'depth': 50, 'se_ratio': 2, **NARROW_OPTIONS},
    {'type': 'RegNet', 'arch': 'regnetx_400mf'},
    {
        'type': 'ConvNeXt',
        'arch': {'depths': [1] * 4, 'channels': [8, 8, 16, 16]},
        'gap_before_final_norm': False,
    },
    {'type': 'SwinTransformer', 'arch': SWIN_ARCH, 'pad_small_map': True},
    {'type': 'VisionTransformer', 'arch': VIT_ARCH, 'out_type': 'featmap'},
    {'type': 'TIMMBackbone', 'model_name': 'test_resnet'},
    {'type': 'TIMMBackbone', 'model_name': 'test_convnext'},
    {'type': 'TIMMBackbone', 'model_name': 'test_vit', 'img_size': (64, 32)},
    {
        'type': 'TIMMBackbone',
        'model_name': 'test_vit',
        'reg_tokens': 2,
        'pre_norm': True,
        'dynamic_img_size': False,
        'img_size': (64, 32),
    },
    {
        'type': 'TIMMBackbone',
        'model_name': 'swin_tiny_patch4_window7_224',
        'img_size': (64, 32),
        'embed_dim': 12,
        'depths': (1, 2, 1, 1),
    },
]
parametrize_backbones = pytest.mark.parametrize(
    'cfg', BACKBONES, ids=lambda cfg: cfg.get('model_name', cfg['type'])
)


@parametrize_backbones
def test_output_equals_unmodified_network_through_both_stems(cfg):
    torch.manual_seed(0)
    reference, (images, _) = MODELS.build(cfg), make_random_batch((64, 32))
    # `init_weights` is not called: it zeroes the last norm of each residual branch.
    reference(images)  # updates the running statistics
    reference.eval()
    expected = reference(images)[-1]
    if expected.ndim == 3:  # prefix tokens, then patch tokens
        expected = expected[:, -8:].mT.unflatten(2, (4, 2))
    elif 'swin' in cfg.get('model_name', ''):
        expected = expected.permute(0, 3, 1, 2)
    backbone = TwoStreamBackbone(cfg, separate_stems=True).eval()
    backbone.network.load_state_dict(reference.state_dict())
    with mock.patch.object(backbone.network, 'init_weights'):
        backbone.init_weights()  # only copies the visible stem to the infrared stem
    assert_close(backbone(images, 3), expected, rtol=1e-4, atol=1e-4)
    assert_close(backbone.fuse_batch_norm()(images, 3), expected, rtol=1e-3, atol=1e-3)


@parametrize_backbones
def test_early_parameters_are_those_that_the_earlier_maps_depend_on(cfg):
    backbone, (images, _) = TwoStreamBackbone(cfg, True), make_random_batch((64, 32))
    *_, early_maps, last_maps = backbone.forward_stages(images, 4)
    parameters = {k: x for k, x in backbone.named_parameters() if x.requires_grad}

    def find_dependencies(maps):
        if not maps.requires_grad:  # a backbone of one stage has no stem
            return set()
        gradients = torch.autograd.grad(
            maps.sum(), list(parameters.values()), retain_graph=True, allow_unused=True
        )
        return {name for name, x in zip(parameters, gradients, strict=True) if x is not None}

    actual = find_early_parameters(backbone).keys() & find_dependencies(last_maps)
    assert actual == find_dependencies(early_maps)


@parametrize_backbones
def test_training_reduces_identity_loss(cfg):
    model, batch = build_model(backbone=cfg), make_random_batch((64, 32))
    optimizer, loss_history = torch.optim.Adam(model.parameters(), 1e-3), []
    for _ in range(4):
        optimizer.zero_grad()
        losses = model(*batch, mode='loss')
        model.parse_losses(losses)[0].backward()
        optimizer.step()
        loss_history.append(losses['loss_id_visible'].item())
    assert loss_history[-1] < loss_history[0]
    assert 'loss_id_mixed' in losses


def build_vit(**options):
    """Return a two-stream timm ViT of 8 blocks, whose attention is far from uniform."""
    cfg = {'type': 'TIMMBackbone', 'model_name': 'test_vit', 'img_size': (64, 32), 'depth': 8}
    backbone = TwoStreamBackbone({**cfg, 'init_values': 1.0, **options}, True)
    backbone.network.timm_model.cls_token.data.normal_()
    return backbone.eval()


def test_vit_stages_equal_timm_intermediates():
    backbone, (images, _) = build_vit(reg_tokens=2), make_random_batch((64, 32))
    model = backbone.network.timm_model
    expected = model.forward_intermediates(images, [1, 3, 5], intermediates_only=True)
    stem, *actual, _ = backbone.forward_stages(images, 3)
    assert_close(actual, expected)
    assert_close(stem, model.patch_embed.proj(images))
    assert backbone.channels == [64] * 5


@settings(max_examples=8)
@given(st.integers(1, 7), st.integers(0, 2), st.tuples(st.integers(1, 50), st.integers(1, 50)))
def test_vit_of_any_depth_equals_timm_at_any_image_size(depth, register_count, image_size):
    backbone = build_vit(depth=depth, reg_tokens=register_count, dynamic_img_pad=True)
    images, _ = make_random_batch(image_size)
    expected = backbone.network.timm_model.forward_intermediates(images, 1, norm=True)[1][0]
    assert_close(backbone(images, 4), expected)


def test_stages_after_last_stage_are_not_run():
    backbone, (images, _) = build_vit(), make_random_batch((64, 32))
    expected = backbone.forward_stages(images, 4)[:3]
    backbone.network.timm_model.blocks[4].forward = mock.Mock(side_effect=AssertionError)
    assert_close(backbone.forward_stages(images, 4, last_stage=2), expected)


@pytest.mark.parametrize('mixed_stage', range(5))
def test_intermediate_row_with_weight_zero_or_one_equals_its_source(mixed_stage):
    backbone, (images, _) = build_vit(), make_random_batch((64, 32))
    sources = [0, 5, 6, 3]

    def append_rows(stage, maps):
        return (maps[sources], torch.tensor([1.0, 0, 0, 1])) if stage == mixed_stage else None

    stages = backbone.forward_stages(images, 4, callback=append_rows)
    assert [len(maps) for maps in stages] == [8] * mixed_stage + [12] * (5 - mixed_stage)
    assert_close(stages[-1][8:], stages[-1][sources])


@pytest.mark.parametrize(
    ('is_dynamic', 'message'),
    [(False, r'img_size=\(64, 32\).*image_size=\(48, 24\)'), (True, r'divisible by patch size')],
)
def test_unsupported_image_size_raises(is_dynamic, message):
    with pytest.raises(MUCGError, match=message):
        build_vit(dynamic_img_size=is_dynamic)(make_random_batch()[0], 4)


def test_infrared_stem_affects_only_infrared_images():
    model, (images, info) = build_model().eval(), make_random_batch()
    before = model(images, info)
    model.encoder.backbone.infrared_stem[0].weight.data.neg_()
    is_changed = (model(images, info) != before).any(1)
    assert is_changed.tolist() == [False] * 4 + [True] * 4


def test_backbone_without_feature_map_raises():
    with pytest.raises(MUCGError, match='featmap'):
        TwoStreamBackbone({'type': 'VisionTransformer', 'arch': VIT_ARCH}, True)


@pytest.mark.parametrize(
    'options',
    [
        {'conv_cfg': {'type': 'ConvWS'}},
        {'norm_cfg': {'type': 'BN', 'affine': False}},
        {'norm_cfg': {'type': 'BN', 'track_running_stats': False}},
    ],
)
def test_inference_output_equals_reference_with_unfusable_layers(options):
    cfg = {'type': 'ResNet', 'depth': 18, **NARROW_OPTIONS, **options}
    reference, (images, _) = MODELS.build(cfg), make_random_batch((64, 32))
    reference(images)  # updates the running statistics
    reference.eval()
    backbone = TwoStreamBackbone(cfg, False).to(memory_format=torch.channels_last).eval()
    backbone.network.load_state_dict(reference.state_dict())
    actual, expected = backbone.fuse_batch_norm()(images, None), reference(images)[-1]
    assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ('cfg', 'message'),
    [
        ({'type': 'SwinTransformer', 'arch': SWIN_ARCH, 'out_indices': (2,)}, 'out_indices'),
        ({**BACKBONES[0], 'init_cfg': {'checkpoint': 'a.pth'}}, r'init_cfg\.type=Pretrained'),
        ({**BACKBONES[0], 'init_cfg': {'type': 'Pretrained'}}, r'init_cfg\.checkpoint must be'),
    ],
)
def test_invalid_backbone_option_raises(cfg, message):
    with pytest.raises(MUCGError, match=message):
        TwoStreamBackbone(cfg, True)


def test_fine_tuning_with_frozen_stages_keeps_both_trained_stems(
    dataset_root, trained_work_dir, tmp_path
):
    options = f'load_from={trained_work_dir}/epoch_2.pth', 'model.backbone.frozen_stages=1'
    run_training(dataset_root, tmp_path, *options)
    before, after = (load_last_checkpoint(d)['state_dict'] for d in (trained_work_dir, tmp_path))
    frozen_keys = [key for key in before if re.search(r'infrared_stem|network\.(conv1|bn1)', key)]
    assert len(frozen_keys) == 12
    assert all(after[key].equal(before[key]) for key in frozen_keys)
    encoder = TrainedVIReIDEncoder(str(tmp_path / 'epoch_2.pth')).encoders[0]
    expected = before['encoder.backbone.infrared_stem.0.weight']
    assert encoder.backbone.infrared_stem[0].weight.equal(expected)


def test_shared_stem_initializes_both_stems_of_an_unfrozen_model():
    weights, model = (
        build_model('mucg_custom', 'model.backbone.frozen_stages=0').state_dict(),
        build_model(),
    )
    expected = weights['encoder.backbone.network.conv1.weight'].neg_()
    match_infrared_stems(model, weights)
    model.load_state_dict(weights)
    assert model.encoder.backbone.infrared_stem[0].weight.equal(expected)
