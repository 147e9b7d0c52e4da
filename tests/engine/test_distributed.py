"""Two ranks over gloo, on loopback."""

import socket
import sys

import pytest
import torch
from support import (
    build_train_arguments,
    edit_annotations,
    have_equal_weights,
    read_run_results,
    run_evaluation,
    start_tool,
    wait_for_success,
)

from mucg_plugin import VIReIDInferencer

# Saves each rank's pseudo-labels, confidences and infrared features.
SPY_MODULE = """
import torch
from mmengine.hooks import Hook
from mmpretrain.registry import HOOKS

@HOOKS.register_module()
class SpyHook(Hook):
    def before_train_epoch(self, runner):
        state = runner.train_dataloader.batch_sampler.states[0]
        record = state.labels, state.confidence, state.predictions and state.predictions.features
        torch.save(record, f'{runner.work_dir}/state_{runner.epoch}_{runner.rank}.pt')
"""


def run_launch_script(script, *arguments):
    with socket.socket() as port_socket:
        port_socket.bind(('127.0.0.1', 0))
        port = str(port_socket.getsockname()[1])
    environment = {'PORT': port, 'PYTHON': sys.executable, 'CUDA_VISIBLE_DEVICES': ''}
    return wait_for_success(start_tool(script, *arguments, launcher=(), **environment))


@pytest.mark.parametrize('base_config', ['mucg_custom', 'mucg_plus_custom'])
def test_two_ranks_train_resume_and_test(mutable_dataset_root, tmp_path, base_config):
    edit_annotations(
        mutable_dataset_root, lambda row: not row['path'].endswith('007_visible_0.png')
    )  # 17 test images, an odd count
    (tmp_path / 'spy.py').write_text(SPY_MODULE)
    (config := tmp_path / 'config.py').write_text(
        f"_base_ = __import__('mucg_plugin').config_path('{base_config}')\n"
        "custom_imports = dict(imports=['mucg_plugin', 'spy'])\n"
        "default_hooks = dict(scan=dict(begin=1), spy=dict(type='SpyHook'))\n"
    )
    uninterrupted, resumed, tested = (
        tmp_path / name for name in ('uninterrupted', 'resumed', 'tested')
    )
    steps_option = 'train_dataloader.batch_sampler.steps_per_epoch=4'
    output = run_launch_script(
        'dist_train.sh',
        config,
        2,
        *build_train_arguments(mutable_dataset_root, uninterrupted, steps_option)[1:],
    )
    assert 'global batch of 16, and an epoch of 2 steps' in output

    first, second = (torch.load(uninterrupted / f'state_1_{rank}.pt') for rank in (0, 1))
    assert first[0].equal(second[0])
    assert first[1].equal(second[1])
    images = sorted(
        mutable_dataset_root.glob('figures/00[0-4]_infrared_*')
    )  # 15 images, an odd count
    features = VIReIDInferencer(uninterrupted / 'epoch_1.pth', 'cpu', 'float32')(images, 'infrared')
    if base_config == 'mucg_custom':  # MUCG labels with the global part only
        features = torch.nn.functional.normalize(features[:, :64])
    torch.testing.assert_close(first[2], features, atol=1e-4, rtol=0)

    arguments = build_train_arguments(
        mutable_dataset_root, resumed, steps_option, '--resume', uninterrupted / 'epoch_1.pth'
    )
    run_launch_script('dist_train.sh', config, 2, *arguments[1:])
    assert have_equal_weights(uninterrupted, resumed)

    if base_config == 'mucg_custom':
        run_launch_script(
            'dist_test.sh',
            base_config,
            uninterrupted / 'epoch_2.pth',
            2,
            *build_train_arguments(mutable_dataset_root, tested)[1:],
        )
        assert read_run_results(tested)['metrics'] == read_run_results(uninterrupted)['metrics']
    single_rank_results = run_evaluation(
        uninterrupted / 'epoch_2.pth',
        mutable_dataset_root,
        tmp_path / 'single_rank',
        config=base_config,
    )
    assert single_rank_results['metrics'] == pytest.approx(
        read_run_results(uninterrupted)['metrics']
    )


def test_slurm_script_forwards_arguments(tmp_path):
    (srun := tmp_path / 'srun').write_text('#!/bin/sh\nprintf "<%s>" "$@"')
    srun.chmod(0o755)
    arguments = 'gpu', 'job', 'c.py', 'my run', '--resume'
    path = f'{tmp_path}:/usr/bin:/bin'
    output = wait_for_success(
        start_tool('slurm_train.sh', *arguments, launcher=(), PATH=path, GPUS='2')
    )
    assert '<--gres=gpu:2><--ntasks=2>' in output
    assert output.endswith('<c.py><--work-dir><my run><--resume><--launcher><slurm>')
