"""Rejects unsupported options before a run starts, also under a stock `Runner.from_cfg`."""

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from mucg_plugin.configuration.validation import find_monitored_metrics, validate_config
from mucg_plugin.evaluation.metric import VIReIDMetric
from mucg_plugin.evaluation.scoring import METRICS
from mucg_plugin.hooks.utils import get_model, is_training
from mucg_plugin.utils.errors import MUCGError


@HOOKS.register_module()
class ConfigValidationHook(Hook):
    """Applies `validate_config`, and the checks that need the built model or validation set."""

    priority = 'HIGHEST'

    def before_run(self, runner: Runner) -> None:
        validate_config(runner.cfg)
        if is_training(runner):
            backbone = get_model(runner).networks[0].encoder.backbone
            backbone.validate_out_indices()
            if not get_model(runner).data_preprocessor.configured_normalization:
                backbone.warn_of_unknown_normalization()
            _validate_monitored_metrics(runner)

    def before_train(self, runner: Runner) -> None:
        _ = runner.test_loop  # builds the loader and the evaluator now, not after the last epoch


def _validate_monitored_metrics(runner: Runner) -> None:
    monitors = find_monitored_metrics(runner.cfg)
    # The names of a custom metric are unknown until it is computed.
    if not monitors or any(type(m) is not VIReIDMetric for m in runner.val_evaluator.metrics):
        return
    protocols = runner.val_dataloader.dataset.metainfo['protocols']
    names = [f'{protocol.name}/{metric}' for protocol in protocols for metric in METRICS]
    for key, value in monitors.items():
        for name in [value] if isinstance(value, str) else value:
            if name not in names and not (name == 'auto' and key.endswith('save_best')):
                raise MUCGError(f'{key}={name!r} must be one of {", ".join(names)}.')
