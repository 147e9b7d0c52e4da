"""Connects the model's training step to the schedule."""

from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.optim import AmpOptimWrapper
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from mucg_plugin.hooks.utils import get_batch_sampler, get_model
from mucg_plugin.utils.errors import MUCGError


@HOOKS.register_module()
class TrainStepHook(Hook):
    """Selects eager or compiled steps, sets the model's `progress`, and checks the last loss."""

    priority = 'HIGHEST'

    def before_train(self, runner: Runner) -> None:
        networks = get_model(runner).networks
        dtype = networks[0].encoder.compute_dtype
        if dtype == torch.float16 and not isinstance(runner.optim_wrapper, AmpOptimWrapper):
            raise MUCGError(
                'A float16 backbone needs loss scaling: set optim_wrapper.type=AmpOptimWrapper '
                'on a GPU, or model.precision=float32.'
            )
        accumulates_gradients = runner.optim_wrapper._accumulative_counts > 1
        for network in networks:
            network.configure_compilation(accumulates_gradients)
        _log_step_settings(runner)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        for network in get_model(runner).networks:
            network.progress.fill_(runner.iter / runner.max_iters)

    def after_train_epoch(self, runner: Runner) -> None:
        get_model(runner).guarded_step.check_last_step()


def _log_step_settings(runner: Runner) -> None:
    network, sampler = get_model(runner).networks[0], get_batch_sampler(runner)
    identity_count, visible_count, infrared_count = sampler.dataset.get_split_counts('train')
    runner.logger.info(
        f'Training on {identity_count} identities: {visible_count} visible and {infrared_count} '
        f'infrared images, {sampler.dataset.image_cache.capacity} of them cached in memory. '
        f'The backbone runs in {network.encoder.compute_dtype}, '
        f'{"compiled in the first step" if network.is_compiled else "in eager mode"}.'
    )
    is_scaled = (runner.auto_scale_lr or {}).get('enable')
    runner.logger.info(
        f'{runner.world_size} rank(s) x {sampler.batch_size} images make a global batch of '
        f'{runner.world_size * sampler.batch_size}, and an epoch of {len(sampler)} steps. '
        f'The learning rate is {"scaled" if is_scaled else "not scaled"}. Batch norm statistics '
        f'are {"shared by all ranks" if runner.cfg.get("sync_bn") else "per rank"}.'
    )
