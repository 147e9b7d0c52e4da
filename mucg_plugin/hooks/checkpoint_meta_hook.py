"""Tracks what the weights were trained on, and stores it in each checkpoint."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from mmengine import ConfigDict
from mmengine.hooks import EarlyStoppingHook, Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from mucg_plugin.checkpoint.comparison import Differences
from mucg_plugin.checkpoint.feature_settings import find_feature_differences
from mucg_plugin.checkpoint.schema import (
    FORMAT_VERSION,
    CheckpointMetadata,
    FeatureSettings,
    PreprocessingSettings,
    TrainingMetadata,
    ValidationMetadata,
    encode_image_list,
    encode_pseudo_labels,
    get_checkpoint_metadata,
    set_checkpoint_metadata,
)
from mucg_plugin.checkpoint.selection import build_validation_metadata, validate_validation_images
from mucg_plugin.checkpoint.training_settings import (
    describe_initial_weights,
    encode_training_settings,
)
from mucg_plugin.configuration.validation import find_monitored_metrics
from mucg_plugin.datasets.identity_overlap import build_training_metadata
from mucg_plugin.hooks.utils import (
    get_model,
    get_pseudo_label_states,
    get_train_dataset,
    is_training,
)


@HOOKS.register_module()
class CheckpointMetaHook(Hook):
    """Writes the CheckpointMetadata of each checkpoint.

    Attributes:
        trained_on: One entry for each run that the current weights have been through.
        epoch: The epoch of the current weights, or None if they are untrained.
        feature_settings: The settings that the current weights were trained with, if any.
        validation: The validation state, if the run of the current weights monitors a metric.
    """

    priority = 'HIGH'  # after CheckpointLoadingHook has validated a checkpoint

    def __init__(self) -> None:
        self.trained_on: list[TrainingMetadata] = []
        self.epoch: int | None = None
        self.feature_settings: FeatureSettings | None = None
        self.validation: ValidationMetadata | None = None
        self._initial_weights: dict[str, Any] | None = None

    @property
    def infrared_labels_used(self) -> int:
        return sum(training['infrared_labels_used'] for training in self.trained_on)

    def find_overrides(self, runner: Runner, image_size: Sequence[int]) -> Differences:
        """Compare the model at `image_size` with `feature_settings`."""
        if self.feature_settings is None:
            return {}
        current = get_feature_settings(runner, image_size)
        return find_feature_differences(self.feature_settings, current)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        metadata = get_checkpoint_metadata(checkpoint)
        self.trained_on = list(metadata['trained_on'])
        self.epoch = checkpoint['meta']['epoch']
        self.feature_settings = FeatureSettings(
            encoder=metadata['encoder'], preprocessing=metadata['preprocessing']
        )
        self.validation = metadata.get('validation')
        self._initial_weights = metadata.get('initial_weights')

    def before_train(self, runner: Runner) -> None:
        dataset = get_train_dataset(runner)
        if runner.epoch == 0:  # a resumed run is already recorded
            self.trained_on.append(build_training_metadata(dataset))
            self._initial_weights = describe_initial_weights(runner.cfg)
            self.validation = None
        if find_monitored_metrics(runner.cfg):
            self._restore_validation(runner)
        if runner.rank == 0:  # cache the digests now, in case a file changes during training
            dataset.get_content_digests()

    def after_train_epoch(self, runner: Runner) -> None:
        self.epoch = runner.epoch + 1
        self.feature_settings = get_feature_settings(runner, get_train_dataset(runner).image_size)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if self.validation and is_training(runner):
            scores = {name: float(x) for name, x in metrics.items() if isinstance(x, Real)}
            self.validation['history'][runner.epoch] = scores

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        dataset = get_train_dataset(runner)
        metadata = CheckpointMetadata(
            format_version=FORMAT_VERSION,
            trained_on=self.trained_on,
            **get_feature_settings(runner, dataset.image_size),
            test_network_count=1,
            images=encode_image_list(dataset.records),
            pseudo_labels=list(map(encode_pseudo_labels, get_pseudo_label_states(runner))),
            image_digests=' '.join(dataset.get_content_digests().values()),
            stage_count=get_model(runner).networks[0].encoder.backbone.stage_count,
            camera_indices=' '.join(map(str, dataset.camera_indices)),
            settings=encode_training_settings(runner.cfg),
        )
        if self._initial_weights is not None:
            metadata['initial_weights'] = self._initial_weights
        if self.validation:
            metadata['validation'] = self.validation
        set_checkpoint_metadata(checkpoint, metadata)

    def _restore_validation(self, runner: Runner) -> None:
        """Create or continue `validation`. EarlyStoppingHook saves no state, so it is replayed."""
        current = build_validation_metadata(runner.cfg, runner.val_dataloader.dataset)
        self.validation = self.validation or current
        validate_validation_images(self.validation, current)
        for hook in runner.hooks:
            if isinstance(hook, EarlyStoppingHook):
                for metrics in self.validation['history'].values():
                    hook.after_val_epoch(runner, metrics)


def get_feature_settings(runner: Runner, image_size: Sequence[int]) -> FeatureSettings:
    """Return the settings of the runner's encoder and preprocessor, for images of `image_size`."""
    model = get_model(runner)
    return FeatureSettings(
        encoder=ConfigDict(model.networks[0].encoder.settings).to_dict(),
        preprocessing=PreprocessingSettings(
            image_size=list(image_size),
            mean=model.data_preprocessor.mean,
            std=model.data_preprocessor.std,
        ),
    )
