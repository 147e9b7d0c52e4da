"""Prevents evaluation on identities that the weights were trained on."""

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.datasets.identity_overlap import check_identity_overlap
from mucg_plugin.hooks.checkpoint_meta_hook import CheckpointMetaHook
from mucg_plugin.hooks.utils import find_hook


@HOOKS.register_module()
class IdentityOverlapHook(Hook):
    """Raises MUCGError if a validation or test identity is a training identity."""

    def before_train(self, runner: Runner) -> None:
        # This also builds and validates the test loader, before any time is spent on training.
        _check_dataset(runner, runner.test_dataloader.dataset)

    def before_val(self, runner: Runner) -> None:
        _check_dataset(runner, runner.val_dataloader.dataset)

    def before_test(self, runner: Runner) -> None:
        _check_dataset(runner, runner.test_dataloader.dataset)


def _check_dataset(runner: Runner, dataset: VIReIDDataset) -> None:
    check_identity_overlap(find_hook(runner, CheckpointMetaHook).trained_on, dataset)
