"""Tests the best or the last epoch when training ends, and writes results.json after every test."""

from pathlib import Path
from typing import Any

from mmengine.dist import barrier
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from mucg_plugin.checkpoint.best import format_best_name
from mucg_plugin.checkpoint.io import read_checkpoint
from mucg_plugin.checkpoint.selection import has_test_identities
from mucg_plugin.evaluation.metric import VIReIDMetric
from mucg_plugin.evaluation.results import RESULTS_FILE, format_results, make_results
from mucg_plugin.hooks.checkpoint_meta_hook import CheckpointMetaHook
from mucg_plugin.hooks.utils import (
    find_hook,
    get_model,
    get_pseudo_label_states,
    get_train_dataset,
    is_training,
)
from mucg_plugin.labeling.statistics import estimate_state_accuracy
from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.file_io import encode_json
from mucg_plugin.utils.hardware import get_device_name
from mucg_plugin.utils.output_guard import Output, write_output


@HOOKS.register_module()
class FinalEvaluationHook(Hook):
    """Runs the test loop after training, and writes the results of any test to the work_dir.

    With `save_best`, the model first loads the best epoch of its first metric, and keeps it.
    """

    priority = 'LOWEST'

    def __init__(self) -> None:
        self._overrides: list[str] = []  # settings that differ from those of training

    def after_train(self, runner: Runner) -> None:
        _load_best_weights(runner)
        if len(runner.test_dataloader.dataset):
            runner.test_loop.run()
        else:
            _write_results(runner, {}, [])

    def before_test(self, runner: Runner) -> None:
        provenance = find_hook(runner, CheckpointMetaHook)
        if provenance.epoch is None:
            raise MUCGError('There is no checkpoint to test: the weights would be untrained.')
        differences = provenance.find_overrides(runner, runner.test_dataloader.dataset.image_size)
        self._overrides = [
            f'{key.rpartition(".")[2]}={value}' for key, (_, value) in differences.items()
        ]

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        # The metric has just replaced its options with those that the model reports.
        _find_metric(runner).feature_options += self._overrides

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        metric = _find_metric(runner)
        _write_results(runner, metric.protocols, metric.test_time_options)


def _find_metric(runner: Runner) -> VIReIDMetric:
    return next(m for m in runner.test_evaluator.metrics if isinstance(m, VIReIDMetric))


def _load_best_weights(runner: Runner) -> None:
    provenance = find_hook(runner, CheckpointMetaHook)
    if not (provenance.validation and provenance.validation['best_epochs']):
        return
    metric, epoch = next(iter(provenance.validation['best_epochs'].items()))
    if epoch == runner.epoch:
        return
    barrier()  # rank 0 has written the file
    weights = read_checkpoint(Path(runner.work_dir, format_best_name(metric, epoch)))['state_dict']
    averaged_models = [hook.ema_model.module for hook in runner.hooks if isinstance(hook, EMAHook)]
    for model in (get_model(runner), *averaged_models):
        model.load_state_dict(weights)
    provenance.epoch = epoch


def _describe_epoch_selection(runner: Runner) -> dict[str, Any]:
    """Return the value of `epoch_selection` in the results."""
    provenance = find_hook(runner, CheckpointMetaHook)
    validation = provenance.validation
    selection: dict[str, Any] = {'method': 'checkpoint'}
    if is_training(runner):
        method = 'early_stopping' if runner.epoch < runner.max_epochs else 'last_epoch'
        selection = {'method': method, 'trained_epochs': runner.epoch}
    if validation is None:
        return {**selection, 'uses_test_identities': False}
    for metric, epoch in validation['best_epochs'].items():
        if epoch == provenance.epoch:
            score = validation['history'][epoch][metric]
            selection |= {'method': 'best_validation', 'metric': metric, 'score': score}
            if is_training(runner):
                selection['file_name'] = format_best_name(metric, epoch)
            break
    dataset = runner.test_dataloader.dataset
    return {**selection, 'uses_test_identities': has_test_identities(validation, dataset)}


def _write_results(runner: Runner, protocols: dict[str, Any], test_time_options: list[str]) -> None:
    if runner.rank:
        return
    provenance, network = find_hook(runner, CheckpointMetaHook), get_model(runner).networks[0]
    results = make_results(
        runner.test_dataloader.dataset.get_metadata(),
        protocols,
        test_time_options,
        epoch=provenance.epoch,
        epoch_selection=_describe_epoch_selection(runner),
        infrared_labels_used=provenance.infrared_labels_used,
        device=get_device_name(network.classifier.device),
        test_precision=str(network.encoder.compute_dtype).removeprefix('torch.'),
    )
    if is_training(runner):
        class_count = len(get_train_dataset(runner).identities)
        accuracy = estimate_state_accuracy(get_pseudo_label_states(runner)[0], class_count)
        if accuracy is not None:
            results['estimated_label_accuracy'] = accuracy
    path = Path(runner.work_dir, RESULTS_FILE)
    kind = output_kinds.TRAIN_RESULTS if is_training(runner) else output_kinds.TEST_RESULTS
    write_output(Output(path, kind), encode_json(results))
    runner.logger.info(
        f'Results of epoch {provenance.epoch}, saved in {path}\n{format_results(results)}'
    )
