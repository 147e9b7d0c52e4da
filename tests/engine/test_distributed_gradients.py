"""The gradients and buffers of each rank, over gloo on loopback."""

import math
import sys

import pytest
import torch
from support import build_model, build_train_arguments, run_training, start_tool, wait_for_success

from mucg_plugin.structures.batch_info import BatchInfo
from mucg_plugin.visualization.history import read_history

PROBE_MODULE = """
import torch
from mmengine.hooks import Hook
from mmpretrain.registry import HOOKS

@HOOKS.register_module()
class ProbeHook(Hook):
    def __init__(self, failing_rank=None):
        self.failing_rank = failing_rank

    def before_train(self, runner):
        model, record = runner.model.module, {}
        self.record = record
        model.register_buffer('byte_constant', torch.tensor([124, 116, 104], dtype=torch.uint8))
        model.register_buffer('float_constant', torch.linspace(0.1, 0.9, 99))
        record['weights'] = {key: value.clone() for key, value in model.state_dict().items()}
        record['initial_buffers'] = {key: value.clone() for key, value in model.named_buffers()}

        def save_batch(module, args, kwargs):
            record.setdefault('batch', (kwargs['inputs'], tuple(kwargs['data_samples'])))

        def save_gradient(*args):
            record.setdefault('gradient', model.classifier.grad.clone())

        model.register_forward_pre_hook(save_batch, with_kwargs=True)
        runner.optim_wrapper.optimizer.register_step_pre_hook(save_gradient)

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.rank == self.failing_rank and runner.iter == 1:
            runner.model.module.heads.mcl.loss_weight = float('nan')

    def after_train(self, runner):
        self.record['final_buffers'] = dict(runner.model.module.named_buffers())
        self.record['classifier'] = runner.model.module.classifier.detach()
        torch.save(self.record, f'{runner.work_dir}/rank_{runner.rank}.pt')
"""
STOCK_RUNNER_SCRIPT = """
import sys
import torch
from mmengine.runner import Runner
from mucg_plugin.apis.config import load_config, parse_options

config, _, data_root, _, work_dir, _, *options = sys.argv[1:]
cfg = load_config(config, parse_options(options), data_root=data_root, work_dir=work_dir)
cfg.launcher = 'pytorch'
torch.distributed.init_process_group('gloo')
Runner.from_cfg(cfg).train()
"""


def launch_ranks(rank_count, dataset_root, work_dir, *options, script='train.py'):
    (work_dir / 'probe.py').write_text(PROBE_MODULE)
    (config := work_dir / 'probe_config.py').write_text(
        "_base_ = __import__('mucg_plugin').config_path('mucg_custom')\n"
        "custom_imports = dict(imports=['mucg_plugin', 'probe'])\n"
        "default_hooks = dict(probe=dict(type='ProbeHook'))\n"
    )
    torchrun = sys.executable, '-m', 'torch.distributed.run', '--standalone'
    launcher = *torchrun, '--local-addr=127.0.0.1', f'--nproc-per-node={rank_count}'
    arguments = build_train_arguments(dataset_root, work_dir / 'run', *options, config=config)
    return start_tool(script, *arguments, launcher=launcher, CUDA_VISIBLE_DEVICES='')


def load_rank_records(work_dir):
    return [torch.load(path) for path in sorted(work_dir.glob('run/rank_*.pt'))]


@pytest.mark.parametrize(('rank_count', 'is_stock_runner'), [(1, False), (2, False), (2, True)])
def test_classifier_gradient_equals_single_process(
    dataset_root, tmp_path, rank_count, is_stock_runner
):
    (script := tmp_path / 'stock_runner.py').write_text(STOCK_RUNNER_SCRIPT)
    script = script if is_stock_runner else 'train.py'
    wait_for_success(
        launch_ranks(rank_count, dataset_root, tmp_path, 'train_cfg.max_epochs=1', script=script)
    )
    records, model = load_rank_records(tmp_path), build_model()
    model.load_state_dict(records[0]['weights'], strict=False)
    for images, info in (record['batch'] for record in records):
        (model.parse_losses(model.loss(images, BatchInfo(*info)))[0] / rank_count).backward()
    assert len(records) == rank_count
    assert model.classifier.grad.abs().max() > 0.01
    for record in records:
        torch.testing.assert_close(record['gradient'], model.classifier.grad)
        assert not record['classifier'].equal(record['weights']['classifier'])


def test_three_ranks_learn_and_keep_constants(dataset_root, tmp_path):
    options = 'default_hooks.logger.interval=1', 'param_scheduler=None'
    steps = 'train_dataloader.batch_sampler.steps_per_epoch={}'
    wait_for_success(launch_ranks(3, dataset_root, tmp_path, *options, steps.format(60)))
    run_training(dataset_root, tmp_path / 'single', *options, steps.format(20))
    actual_decrease, single_process_decrease = (
        math.log(5) - read_history(tmp_path / name)['loss_id_visible'][40]
        for name in ('run', 'single')
    )
    assert actual_decrease > 0.8 * single_process_decrease > 0.1
    first, *others = load_rank_records(tmp_path)
    for name, final in first['final_buffers'].items():
        is_constant = not any(word in name for word in ('running_', 'num_batches', 'progress'))
        assert final.equal(first['initial_buffers'][name]) == is_constant, name
        assert all(final.equal(other['final_buffers'][name]) for other in others), name


def test_non_finite_loss_on_one_rank_stops_all_with_one_message(dataset_root, tmp_path):
    options = (
        'default_hooks.probe.failing_rank=1',
        'train_dataloader.batch_sampler.steps_per_epoch=8',
    )
    process = launch_ranks(2, dataset_root, tmp_path, *options)
    output, _ = process.communicate(timeout=200)
    assert process.returncode == 1
    assert output.count('Training stopped on a non-finite loss: loss_mcl = nan.') == 1
    assert '[rank' not in output  # the prefix of a rank's traceback
    assert not list(tmp_path.glob('run/*.pth'))
