import pytest
import timm
import torch
import torchvision
from mmpretrain.registry import MODELS
from safetensors.torch import save_file
from support import make_random_batch
from torch.testing import assert_close

from mucg_plugin import MUCGError
from mucg_plugin.checkpoint.pretrained import find_normalization
from mucg_plugin.models.two_stream import TwoStreamBackbone

RESNET = {'type': 'ResNet', 'depth': 18, 'stem_channels': 8, 'base_channels': 8}
SWIN = {
    'type': 'SwinTransformer',
    'arch': {'embed_dims': 8, 'depths': [1, 2, 1, 1], 'num_heads': [1, 1, 2, 2]},
    'pad_small_map': True,
}
VIT = {
    'type': 'VisionTransformer',
    'arch': {'embed_dims': 16, 'num_layers': 4, 'num_heads': 2, 'feedforward_channels': 16},
    'out_type': 'featmap',
}
CONVNEXT = {
    'type': 'ConvNeXt',
    'arch': {'depths': [1] * 4, 'channels': [8, 8, 16, 16]},
    'gap_before_final_norm': False,
}
IMAGES = make_random_batch((64, 32))[0]


def build_pretrained_backbone(cfg, path, **init_options):
    init_cfg = {'type': 'Pretrained', 'checkpoint': str(path), **init_options}
    backbone = TwoStreamBackbone({**cfg, 'init_cfg': init_cfg}, True)
    backbone.init_weights()
    return backbone.eval()


def make_weights(network, prefix=''):
    """Return a state dict in which no parameter has its initial value."""
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return {prefix + key: value for key, value in network.state_dict().items()}


@pytest.mark.parametrize(('name', 'save'), [('w.pth', torch.save), ('w.safetensors', save_file)])
def test_pretrained_backbone_equals_torchvision_through_both_stems(tmp_path, name, save):
    reference = torchvision.models.resnet18().eval()
    save(reference.state_dict(), tmp_path / name)
    backbone = build_pretrained_backbone({'type': 'ResNet', 'depth': 18}, tmp_path / name)
    expected = torch.nn.Sequential(*list(reference.children())[:-2])(IMAGES)
    assert_close(backbone(IMAGES, 4), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ('cfg', 'options'),
    [(CONVNEXT, {}), (SWIN, {}), (VIT, {'img_size': (64, 32)})],
)
def test_mmpretrain_backbone_equals_the_one_that_mmengine_loads(tmp_path, cfg, options):
    weights, path = make_weights(MODELS.build(cfg), 'backbone.'), str(tmp_path / 'w.pth')
    if cfg is SWIN:  # the keys of version 1
        weights = {k.replace('backbone.norm3', 'backbone.norm'): v for k, v in weights.items()}
        weights['backbone.stages.1.blocks.1.attn.attn_mask'] = torch.zeros(1)
    torch.save({'state_dict': {**weights, 'head.fc.bias': torch.zeros(5)}}, path)
    init_cfg = {'type': 'Pretrained', 'checkpoint': path, 'prefix': 'backbone'}
    reference = MODELS.build({**cfg, **options, 'init_cfg': init_cfg})
    reference.init_weights()
    reference.eval()
    actual = build_pretrained_backbone({**cfg, **options}, path)(IMAGES, 4)
    assert_close(actual, reference(IMAGES)[-1], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ('name', 'architecture', 'options'),
    [
        ('test_convnext', {}, {}),
        ('swin_tiny_patch4_window7_224', {'embed_dim': 12}, {'img_size': (64, 32)}),
        ('test_vit', {'dynamic_img_size': False}, {'img_size': (64, 32)}),
        (
            'vit_small_patch14_dinov2',
            {'embed_dim': 12, 'depth': 4},
            {'img_size': (64, 32), 'patch_size': 8},
        ),
    ],
)
def test_timm_backbone_equals_the_one_that_timm_loads(tmp_path, name, architecture, options):
    path, options = str(tmp_path / 'w.pth'), {**architecture, **options}
    torch.save(make_weights(timm.create_model(name, **architecture)), path)
    reference = timm.create_model(name, True, pretrained_cfg_overlay={'file': path}, **options)
    expected = reference.eval().forward_intermediates(IMAGES, 1, norm=True)[1][0]
    expected = reference.head.norm(expected) if 'convnext' in name else expected
    cfg = {'type': 'TIMMBackbone', 'model_name': name, **options}
    assert_close(build_pretrained_backbone(cfg, path)(IMAGES, 4), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ('key_prefix', 'prefix'),
    [
        ('module.', ''),
        ('module.', 'module'),
        ('_orig_mod.module.', ''),
        ('module.backbone.', ''),
        ('module.encoder_q.', 'encoder_q.'),
    ],
)
def test_key_prefix_is_removed(tmp_path, key_prefix, prefix):
    reference = MODELS.build(RESNET)
    torch.save(make_weights(reference, key_prefix), tmp_path / 'w.pth')
    backbone = build_pretrained_backbone(RESNET, tmp_path / 'w.pth', prefix=prefix)
    assert_close(backbone.network.state_dict(), reference.state_dict())


@pytest.mark.parametrize(
    ('changes', 'message'),
    [
        ({'cls_token': None}, r'1 missing \(first cls_token\)'),
        ({'layers.4.ln1.bias': torch.zeros(16)}, '1 unexpected'),
        ({'ln1.bias': torch.zeros(3)}, '1 of another shape'),
        ({'ln1.bias': torch.full((16,), torch.nan)}, 'not finite in ln1.bias'),
        ({'pos_embed': torch.zeros(1, 7, 16)}, 'do not match the model'),
    ],
)
def test_weights_that_do_not_load_raise(tmp_path, changes, message):
    torch.save(make_weights(MODELS.build(VIT)) | changes, tmp_path / 'w.pth')
    with pytest.raises(MUCGError, match=message):
        build_pretrained_backbone({**VIT, 'img_size': (64, 32)}, tmp_path / 'w.pth')


@pytest.mark.parametrize(
    ('name', 'checkpoint', 'expected_mean'),
    [
        ('vit_small_patch16_224', 'weights.pth', [127.5] * 3),
        ('vit_small_patch16_224.dino', 'weights.pth', [123.675, 116.28, 103.53]),
        (
            'vit_small_patch16_224',
            'hf://timm/vit_small_patch16_224.dino',
            [123.675, 116.28, 103.53],
        ),
        ('vit_base_patch16_clip_224.openai', '', [122.770938, 116.746013, 104.093736]),
    ],
)
def test_normalization_is_that_of_the_weights(name, checkpoint, expected_mean):
    network = timm.create_model(name, embed_dim=12, depth=1)
    assert find_normalization(network, checkpoint)['mean'] == pytest.approx(expected_mean)
