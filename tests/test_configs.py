import re

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope
from support import (
    REPOSITORY_ROOT,
    build_model,
    load_last_checkpoint,
    make_random_batch,
    run_cli,
    run_training,
)

from mucg_plugin.apis.config import load_config
from mucg_plugin.benchmarks import synthetic_datasets

SHIPPED_CONFIGS = run_cli('configs').split()
ABLATIONS = [name for name in SHIPPED_CONFIGS if name.startswith('ablations/')]


@pytest.fixture(scope='module')
def get_dataset_root(tmp_path_factory, dataset_root):
    directory = tmp_path_factory.mktemp('benchmarks')
    synthetic_datasets.write_sysu(directory / 'SYSUMM01', 3, 4, 1)
    synthetic_datasets.write_regdb(directory / 'RegDB', 6, 2)
    synthetic_datasets.write_llcm(directory / 'LLCM', 3, 3, 1)
    return lambda dataset_type: (
        directory / dataset_type if (directory / dataset_type).exists() else dataset_root
    )


@pytest.mark.parametrize('name', [n for n in SHIPPED_CONFIGS if not n.startswith('backbones/')])
def test_every_shipped_config_trains_for_one_epoch(get_dataset_root, tmp_path, name):
    root = get_dataset_root(load_config(name).train_dataloader.dataset.type)
    run_training(root, tmp_path, 'train_cfg.max_epochs=1', config=name)
    steps = [
        state['step'] for state in load_last_checkpoint(tmp_path)['optimizer']['state'].values()
    ]
    assert set(map(int, steps)) == {2}


@pytest.mark.parametrize(
    ('name', 'image_size', 'batch_size', 'mcl_weight'),
    [('sysu', (384, 192), 48, 5), ('regdb', (288, 144), 64, 100), ('llcm', (288, 144), 64, 5)],
)
def test_benchmark_configs_use_paper_hyperparameters(name, image_size, batch_size, mcl_weight):
    cfg = load_config(f'mucg_{name}')
    assert (
        cfg.train_dataloader.dataset.image_size
        == cfg.test_dataloader.dataset.image_size
        == image_size
    )
    assert (cfg.train_dataloader.batch_size, cfg.model.heads.mcl.loss_weight) == (
        batch_size,
        mcl_weight,
    )
    assert (cfg.train_cfg.max_epochs, cfg.param_scheduler[1].milestones) == (80, [20, 50])
    assert (cfg.model.backbone.depth, cfg.optim_wrapper.optimizer.lr) == (50, 3.5e-3)
    assert 'val_cfg' not in cfg


def test_backbone_learning_rate_is_one_tenth_of_other_layers():
    model = build_model('mucg_sysu')
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        optimizer = build_optim_wrapper(model, load_config('mucg_sysu').optim_wrapper).optimizer
    learning_rates = {
        parameter: group['lr'] for group in optimizer.param_groups for parameter in group['params']
    }
    actual = {name: learning_rates[p] for name, p in model.named_parameters() if p.requires_grad}
    expected = {name: 3.5e-4 if name.startswith('encoder.backbone.') else 3.5e-3 for name in actual}
    assert actual == pytest.approx(expected)
    assert len(optimizer.param_groups) == len(set(expected.values())) == 2


def test_shipped_configs_contain_no_dynamic_imports_or_globals():
    paths = list((REPOSITORY_ROOT / 'configs').rglob('*.py'))
    assert len(paths) > len(SHIPPED_CONFIGS)
    assert [path for path in paths if re.search(r'__import__|globals\(\)', path.read_text())] == []


@pytest.mark.parametrize('name', ABLATIONS)
def test_ablation_applied_to_its_own_base_equals_the_ablation(name):
    actual = load_config(f'mucg_sysu+{name}', work_dir='work_dir')
    assert actual.to_dict() == load_config(name, work_dir='work_dir').to_dict()


@pytest.mark.parametrize('name', ABLATIONS)
def test_ablation_keeps_the_parent_dataset(name):
    assert (
        load_config(f'mucg_regdb+{name}').train_dataloader
        == load_config('mucg_regdb').train_dataloader
    )


@pytest.mark.parametrize(
    ('name', 'expected_keys'),
    [('wil_minus', {'loss_id_infrared', 'loss_id_mixed'}), ('mcl_minus', {'loss_mcl'})],
)
def test_table4_ablation_changes_only_its_loss(name, expected_keys):
    full, ablated = (
        build_model(c)(*make_random_batch(), mode='loss')
        for c in ('mucg_sysu', f'ablations/{name}')
    )
    assert {key for key in full if not torch.equal(full[key], ablated[key])} == expected_keys


@pytest.mark.parametrize('stage', [1, 2, 3, 4])
def test_table5_ablation_mixes_features_after_its_stage(stage):
    model, batch_sizes = build_model(f'ablations/dimg_stage{stage}'), []
    for name in ('layer1', 'layer2', 'layer3', 'layer4'):
        layer = getattr(model.encoder.backbone.network, name)
        layer.register_forward_hook(lambda module, args, out: batch_sizes.append(len(out)))
    assert 'loss_id_mixed' in model(*make_random_batch(), mode='loss')
    assert batch_sizes == [8] * stage + [12] * (4 - stage)
