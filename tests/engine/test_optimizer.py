import pytest
import torch
from support import build_model
from torch import nn

from mucg_plugin import MUCGError
from mucg_plugin.engine import GroupedOptimWrapperConstructor


def build_optimizer(optimizer_type='Adam', **paramwise_cfg):
    cfg = {'optimizer': {'type': optimizer_type, 'lr': 0.1, 'fused': True}}
    model = nn.ModuleDict({'backbone': nn.Linear(2, 2)})
    return GroupedOptimWrapperConstructor(cfg, paramwise_cfg)(model).optimizer


def test_fused_is_dropped_only_for_an_optimizer_without_it():
    assert type(build_optimizer('RMSprop')) is torch.optim.RMSprop
    assert build_optimizer('Adam').defaults['fused']


@pytest.mark.parametrize('backbone_multiplier', [1, 0.1])
def test_early_stage_multiplier_applies_before_the_last_stage(backbone_multiplier):
    model, paramwise_cfg = build_model('mucg_plus_custom'), {'early_stage_lr_mult': 0.5}
    if backbone_multiplier != 1:
        paramwise_cfg['custom_keys'] = {'backbone': {'lr_mult': backbone_multiplier}}
    cfg = {'optimizer': {'type': 'Adam', 'lr': 1.0}}
    groups = GroupedOptimWrapperConstructor(cfg, paramwise_cfg)(model).optimizer.param_groups
    rates = {parameter: group['lr'] for group in groups for parameter in group['params']}
    backbone = model.encoder.backbone
    assert rates[backbone.infrared_stem[0].weight] == backbone_multiplier / 2
    assert rates[backbone.network.layer3[1].bn2.bias] == backbone_multiplier / 2
    assert rates[backbone.network.layer4[0].conv1.weight] == backbone_multiplier
    assert rates[model.classifier] == 1


@pytest.mark.parametrize(
    ('paramwise_cfg', 'message'),
    [
        ({'early_stage_lr_mult': -1}, 'early_stage_lr_mult must be'),
        ({'bias_lr_mul': 2}, 'bias_lr_mul is unknown'),
        ({'custom_keys': {'backbone.layer1': {'lr_mult': 0}}}, 'layer1 is in no parameter name'),
        ({'custom_keys': {'backbone': {'lr_mul': 0}}}, 'lr_mul is unknown'),
        ({'custom_keys': {'backbone': {'lr_mult': [0, 1]}}}, 'lr_mult must be a finite number'),
    ],
)
def test_ineffective_paramwise_option_raises(paramwise_cfg, message):
    with pytest.raises(MUCGError, match=message):
        build_optimizer(**paramwise_cfg)
