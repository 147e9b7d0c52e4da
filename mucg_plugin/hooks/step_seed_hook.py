"""Derives each step's random state from the run's seed, because MMEngine saves none."""

from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from mucg_plugin.hooks.utils import get_batch_sampler
from mucg_plugin.utils.seeding import seed_everything


@HOOKS.register_module()
class StepSeedHook(Hook):
    """Makes a step's randomness independent of earlier steps, restarts and loader workers."""

    def before_train(self, runner: Runner) -> None:
        # Resuming restores the run's seed only after the sampler has been built.
        get_batch_sampler(runner).sampler.seed = runner.seed

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        sequence = np.random.SeedSequence([runner.seed, runner.iter, runner.rank])
        seed = int(sequence.generate_state(1)[0])
        seed_everything(seed)
        if torch.cuda.is_available():
            torch.cuda.manual_seed(seed)
