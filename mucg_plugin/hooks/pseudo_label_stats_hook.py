"""Logs statistics of the pseudo-labels, and warns of a collapse."""

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from mucg_plugin.hooks.labeling_hook import LabelingPriority
from mucg_plugin.hooks.utils import get_batch_sampler, get_pseudo_label_states, get_train_dataset
from mucg_plugin.labeling.statistics import (
    compute_fraction,
    compute_label_accuracy,
    compute_label_statistics,
    find_collapse_warnings,
)


@HOOKS.register_module()
class PseudoLabelStatsHook(Hook):
    """Sends `labels/*` scalars to the visualizer before each epoch.

    It reads the true infrared identities, if the data has any, only to log the accuracy.
    """

    priority = LabelingPriority.STATISTICS

    def __init__(self) -> None:
        self.previous_labels = torch.empty(0)

    def before_train(self, runner: Runner) -> None:
        self.previous_labels = get_pseudo_label_states(runner)[0].labels.clone()

    def before_train_epoch(self, runner: Runner) -> None:
        if runner.rank or get_batch_sampler(runner).visible_only:
            return
        state, dataset = get_pseudo_label_states(runner)[0], get_train_dataset(runner)
        statistics = compute_label_statistics(state, len(dataset.identities))
        statistics['churn'] = compute_fraction(state.labels != self.previous_labels)
        self.previous_labels = state.labels.clone()
        records = dataset.get_infrared_ground_truth()
        has_ground_truth = torch.tensor(
            [bool(record.identity) for record in records], dtype=torch.bool
        )
        if has_ground_truth.any():
            statistics |= compute_label_accuracy(
                state.labels[has_ground_truth],
                state.confidence[has_ground_truth],
                dataset.encode_labels(records)[has_ground_truth],
            )
        scalars = {f'labels/{name}': value for name, value in statistics.items()}
        runner.visualizer.add_scalars(scalars, step=runner.epoch + 1)
        runner.logger.info(
            f'Labels for epoch {runner.epoch + 1}: '
            + '  '.join(f'{name}: {value:.3g}' for name, value in statistics.items())
        )
        if state.predictions is not None:
            for warning in find_collapse_warnings(statistics):
                runner.logger.warning(f'Possible collapse: {warning}.')
