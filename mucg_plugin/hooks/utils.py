"""Accessors for the parts of a Runner that hooks use."""

from typing import Any

from mmengine.model import is_model_wrapper
from mmengine.optim import BaseOptimWrapper
from mmengine.runner import Runner

from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.datasets.sampler import IdentityBatchSampler
from mucg_plugin.structures.pseudo_labels import PseudoLabels
from mucg_plugin.utils.errors import MUCGError


def get_model(runner: Runner) -> Any:
    """Return the model without its distributed wrapper."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def get_batch_sampler(runner: Runner) -> IdentityBatchSampler:
    """Return the batch sampler of the training loader."""
    return runner.train_dataloader.batch_sampler


def get_train_dataset(runner: Runner) -> VIReIDDataset:
    """Return the dataset of the training loader."""
    return runner.train_dataloader.dataset


def get_pseudo_label_states(runner: Runner) -> list[PseudoLabels]:
    """Return the pseudo-labels of each network of the model."""
    return get_batch_sampler(runner).states


def is_training(runner: Runner) -> bool:
    """Return whether `runner.train()` has started. It builds the optimizer before any hook runs."""
    return isinstance(runner.optim_wrapper, BaseOptimWrapper)


def is_resuming(runner: Runner) -> bool:
    """Return whether `runner.train()` was asked to resume. The Runner has no public accessor."""
    return is_training(runner) and runner._resume


def find_hook[T](runner: Runner, hook_type: type[T]) -> T:
    """Return the first registered hook of `hook_type`, or raise MUCGError."""
    for hook in runner.hooks:
        if isinstance(hook, hook_type):
            return hook
    raise MUCGError(f'The config needs a {hook_type.__name__} in default_hooks.')
