"""Runs with a vision transformer: its recipe, its normalization and its checkpoints."""

import shutil

import pytest
import timm
import torch
from mmpretrain.registry import MODELS
from support import assert_cli_error, load_last_checkpoint, make_random_batch, read_log, run_cli
from torch.nn import functional as F
from torch.testing import assert_close

from mucg_plugin.apis.config import load_config
from mucg_plugin.models.trained_encoder import TrainedVIReIDEncoder

RECIPE = 'backbones/dinov2_small'
TINY_RUN_OPTIONS = (
    *('image_size=(48,24)', 'model.precision=float32', 'train_cfg.max_epochs=1'),
    'train_dataloader.batch_size=8',
    'train_dataloader.batch_sampler.images_per_person=2',
    'train_dataloader.batch_sampler.steps_per_epoch=2',
)
# timm's test_vit has a mean of 127.5, unlike ImageNet and DINOv2.
TINY_VIT_OPTIONS = ('model.backbone.model_name=test_vit', 'model.backbone.init_cfg=None')
IMAGENET_MEAN = [123.675, 116.28, 103.53]


def train_recipe(dataset_root, work_dir, *options, parent='mucg_custom'):
    arguments = f'{parent}+{RECIPE}', '--data-root', dataset_root, '--work-dir', work_dir
    run_cli('train', *arguments, '--cfg-options', *TINY_RUN_OPTIONS, *TINY_VIT_OPTIONS, *options)
    return load_last_checkpoint(work_dir)


@pytest.fixture(scope='module')
def vit_work_dir(dataset_root, tmp_path_factory):
    train_recipe(dataset_root, work_dir := tmp_path_factory.mktemp('vit'), 'train_cfg.max_epochs=2')
    return work_dir


@pytest.fixture
def unsplit_path(vit_work_dir, tmp_path):
    """A checkpoint of a ViT that was trained as one stage, with ImageNet's normalization."""
    path = shutil.copytree(vit_work_dir, tmp_path / 'unsplit') / 'epoch_2.pth'
    checkpoint = torch.load(path, weights_only=True)
    del checkpoint['mucg']['stage_count']
    checkpoint['mucg']['preprocessing']['mean'] = IMAGENET_MEAN
    weights = {k: v for k, v in checkpoint['state_dict'].items() if 'infrared_stem' not in k}
    weights['heads.adversarial.neck.weight'] = torch.ones(3 + 64)  # the image and the last map
    torch.save({**checkpoint, 'state_dict': weights}, path)
    (path.parent / 'last_checkpoint').write_text(str(path))
    return path


@pytest.mark.parametrize('parent', ['ward/mucg', 'ward/mucg_plus', 'mucg_plus_custom'])
def test_recipe_changes_only_the_backbone_and_the_optimizer(parent):
    actual, expected = (load_config(c, work_dir='run') for c in (f'{parent}+{RECIPE}', parent))
    assert actual.model.backbone == load_config(RECIPE).model.backbone
    assert actual.optim_wrapper.optimizer.type == 'AdamW'
    expected.model.backbone, expected.optim_wrapper = actual.model.backbone, actual.optim_wrapper
    assert actual.to_dict() == expected.to_dict()


def test_training_uses_the_normalization_of_the_backbone(vit_work_dir):
    preprocessing = load_last_checkpoint(vit_work_dir)['mucg']['preprocessing']
    assert preprocessing['mean'] == preprocessing['std'] == [127.5] * 3


def test_training_separates_the_stems(vit_work_dir):
    weights = load_last_checkpoint(vit_work_dir)['state_dict']
    visible, infrared = (v for k, v in weights.items() if k.endswith('patch_embed.proj.weight'))
    assert not visible.equal(infrared)


def test_configured_mean_overrides_that_of_the_backbone(dataset_root, tmp_path):
    option = 'model.data_preprocessor.mean=(1,2,3)'
    checkpoint = train_recipe(dataset_root, tmp_path, option, parent='mucg_plus_custom')
    preprocessing = checkpoint['mucg']['preprocessing']
    assert (preprocessing['mean'], preprocessing['std']) == ([1, 2, 3], [127.5] * 3)


def test_resumed_run_equals_an_uninterrupted_run(dataset_root, vit_work_dir, tmp_path):
    work_dir = shutil.copytree(vit_work_dir, tmp_path / 'run')
    (work_dir / 'epoch_2.pth').unlink()
    (work_dir / 'last_checkpoint').write_text(str(work_dir / 'epoch_1.pth'))
    actual = train_recipe(dataset_root, work_dir, 'train_cfg.max_epochs=2', '--resume')[
        'state_dict'
    ]
    expected = load_last_checkpoint(vit_work_dir)['state_dict']
    assert_close(actual, expected, rtol=0, atol=0)


def test_unsplit_checkpoint_embeds_infrared_images_as_timm_does(unsplit_path):
    encoder, (images, _) = TrainedVIReIDEncoder(str(unsplit_path)).eval(), make_random_batch()
    encoder.encoders[0].precision = 'float32'
    weights = torch.load(unsplit_path, weights_only=True)['state_dict']
    reference = timm.create_model('test_vit', num_classes=0, global_pool='', dynamic_img_pad=True)
    prefix = 'encoder.backbone.network.timm_model.'
    reference.load_state_dict({key: weights[prefix + key] for key in reference.state_dict()})
    maps = reference.eval()(images)[:, 1:].mT.unflatten(2, (3, 2))
    expected = F.normalize(encoder.encoders[0].embedder(maps)[1].flatten(1))
    assert_close(encoder(images, 'infrared')[0], expected)


def test_fine_tuning_keeps_the_normalization_of_an_unsplit_checkpoint(
    dataset_root, unsplit_path, tmp_path
):
    checkpoint = train_recipe(dataset_root, tmp_path / 'tuned', f'load_from={unsplit_path}')
    assert checkpoint['mucg']['preprocessing']['mean'] == IMAGENET_MEAN


def test_resuming_an_unsplit_checkpoint_raises(dataset_root, unsplit_path):
    with assert_cli_error('4 stages, but was trained as 1'):
        train_recipe(dataset_root, unsplit_path.parent, 'train_cfg.max_epochs=3', '--resume')


def test_unknown_normalization_is_logged(dataset_root, tmp_path):
    arch = {'embed_dims': 16, 'num_layers': 1, 'num_heads': 2, 'feedforward_channels': 16}
    backbone = {'type': 'VisionTransformer', 'arch': arch, 'out_type': 'featmap'}
    torch.save(MODELS.build(backbone).state_dict(), path := tmp_path / 'vit.pth')
    backbone |= {'_delete_': True, 'init_cfg': {'type': 'Pretrained', 'checkpoint': str(path)}}
    (config := tmp_path / 'config.py').write_text(f'model = dict(backbone={backbone})')
    arguments = f'mucg_custom+{config}', '--data-root', dataset_root, '--work-dir', tmp_path / 'run'
    run_cli('train', *arguments, '--cfg-options', *TINY_RUN_OPTIONS)
    assert f'The normalization of {path} is unknown' in read_log(tmp_path / 'run')
