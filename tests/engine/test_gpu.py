"""Tests that need a GPU. `make gpu-check` runs them."""

import sys

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.optim import OptimWrapper
from support import (
    TINY_OPTIONS,
    StatefulHead,
    build_model,
    build_train_arguments,
    have_equal_weights,
    load_last_checkpoint,
    make_random_batch,
    read_run_results,
    run_evaluation,
    run_training,
    start_tool,
    wait_for_success,
)

from mucg_plugin import MUCGError, VIReIDInferencer
from mucg_plugin.apis.config import load_config, parse_options
from mucg_plugin.apis.runs import build_runner
from mucg_plugin.structures.batch_info import BatchInfo

pytestmark = pytest.mark.cuda
GPU_OPTIONS = 'model.precision=auto', 'train_dataloader.num_workers=2', 'default_hooks.scan.begin=1'


@pytest.mark.parametrize('config', ['mucg_custom', 'mucg_plus_custom', 'ward/dpis'])
def test_train_resume_and_evaluate(dataset_root, tmp_path, config):
    run_training(dataset_root, tmp_path, *GPU_OPTIONS, config=config)
    run_training(
        dataset_root, tmp_path, *GPU_OPTIONS, 'train_cfg.max_epochs=3', '--resume', config=config
    )
    results = run_evaluation(
        tmp_path / 'epoch_3.pth', dataset_root, tmp_path / 'test', *GPU_OPTIONS, config=config
    )
    assert results['metrics'] == pytest.approx(read_run_results(tmp_path)['metrics'])


@pytest.mark.parametrize('is_compiled', [False, True])
def test_deterministic_kernels_resume_exactly_over_nccl(dataset_root, tmp_path, is_compiled):
    launcher = sys.executable, '-m', 'torch.distributed.run', '--standalone', '--nproc-per-node=1'
    uninterrupted, resumed = tmp_path / 'uninterrupted', tmp_path / 'resumed'
    for work_dir, resume in (
        (uninterrupted, ()),
        (resumed, ('--resume', uninterrupted / 'epoch_1.pth')),
    ):
        options = (
            *GPU_OPTIONS,
            'randomness.deterministic=True',
            f'model.compile_stages={is_compiled}',
            *resume,
        )
        arguments = build_train_arguments(
            dataset_root, work_dir, *options, config='mucg_plus_custom'
        )
        wait_for_success(start_tool('train.py', *arguments, launcher=launcher))
    assert have_equal_weights(uninterrupted, resumed)


def test_gpu_losses_equal_cpu_losses():
    # The discriminator's dropout uses a different generator on each device.
    model, (images, info) = (
        build_model('mucg_custom', 'model.heads.adversarial=None'),
        make_random_batch(),
    )
    expected = model.loss(images, info)
    gpu_info = BatchInfo(*(tensor.cuda() for tensor in info[:3]), info.num_visible)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        actual = model.cuda().loss(images.cuda(), gpu_info)
    torch.testing.assert_close(actual, expected, check_device=False, atol=1e-3, rtol=1e-3)


def test_gpu_features_match_cpu_features(trained_work_dir, dataset_root):
    gpu_features, cpu_features = (
        VIReIDInferencer(trained_work_dir / 'epoch_2.pth', *settings)(dataset_root, 'infrared')
        for settings in (('cuda', 'auto'), ('cpu', 'float32'))
    )
    assert torch.cosine_similarity(gpu_features, cpu_features).min() > 0.999


class SyncDetectorHook(Hook):
    """Makes every implicit device synchronization in a step an error, after the first steps."""

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        torch.cuda.set_sync_debug_mode('error' if batch_idx >= 3 else 'default')

    def after_train_epoch(self, runner):
        torch.cuda.set_sync_debug_mode('default')


@pytest.mark.parametrize('precision', ['auto', 'float16'])
@pytest.mark.parametrize('config', ['mucg_plus_custom', 'ward/dpis'])
def test_train_step_does_not_synchronize(dataset_root, tmp_path, config, precision):
    options = f'model.precision={precision}', 'train_dataloader.batch_sampler.steps_per_epoch=6'
    cfg = load_config(config, parse_options([*TINY_OPTIONS, *options]), data_root=dataset_root)
    cfg.work_dir, cfg.default_hooks.logger = str(tmp_path), None  # the logger reads the memory use
    runner = build_runner(cfg)
    runner.register_hook(SyncDetectorHook(), priority='HIGHEST')
    try:
        runner.train()
    finally:
        torch.cuda.set_sync_debug_mode('default')
    assert read_run_results(tmp_path)['device'] == torch.cuda.get_device_name()
    assert ('loss_scaler' in load_last_checkpoint(tmp_path)['optimizer']) == (
        read_run_results(tmp_path)['test_precision'] == 'float16'
    )


def test_non_finite_loss_skips_update_and_raises_in_next_step():
    model, (images, info) = build_model().cuda(), make_random_batch()
    batch = {'inputs': images.byte(), 'data_samples': info}
    optim_wrapper = OptimWrapper(torch.optim.Adam(model.parameters(), fused=True))
    model.train_step(batch, optim_wrapper)
    expected = [parameter.clone() for parameter in model.parameters()]
    model.heads.mcl.loss_weight = float('nan')
    model.train_step(batch, optim_wrapper)
    model.heads.mcl.loss_weight = 1.0
    with pytest.raises(MUCGError, match='loss_mcl = nan'):
        model.train_step(batch, optim_wrapper)
    assert all(map(torch.equal, expected, model.parameters(), strict=True))


def test_cuda_graph_replay_equals_eager_mode_with_stateful_head():
    histories = []
    for compile_stages in (False, True):
        # Dropout has another random stream when compiled.
        model = build_model('mucg_custom', 'model.heads.adversarial=None').cuda()
        model.heads['stateful'], model.compile_stages = StatefulHead(), compile_stages
        model.configure_compilation()
        optim_wrapper = OptimWrapper(torch.optim.SGD(model.parameters(), 1e-4))
        images, info = make_random_batch()
        torch.manual_seed(0)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            batches = ({'inputs': (images + n).byte(), 'data_samples': info} for n in range(6))
            histories.append([model.train_step(batch, optim_wrapper) for batch in batches])
    torch.testing.assert_close(*histories, rtol=0.03, atol=0.01)
    assert torch._inductor.cudagraph_trees.get_manager(0, False).new_graph_id().id >= 2
