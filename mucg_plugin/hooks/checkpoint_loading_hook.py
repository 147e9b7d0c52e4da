"""Validates a checkpoint before MMEngine loads it, which would ignore mismatched keys."""

from zipfile import is_zipfile

from mmengine.hooks import Hook
from mmengine.runner import Runner, find_latest_checkpoint
from mmpretrain.registry import HOOKS

from mucg_plugin.checkpoint.feature_settings import (
    find_feature_differences,
    reject_feature_differences,
)
from mucg_plugin.checkpoint.io import verify_checksums
from mucg_plugin.checkpoint.migration import migrate_unsplit_checkpoint
from mucg_plugin.checkpoint.resume import validate_resume
from mucg_plugin.checkpoint.schedule import update_schedule_state
from mucg_plugin.checkpoint.schema import (
    CheckpointMetadata,
    decode_pseudo_labels,
    get_checkpoint_metadata,
    has_checkpoint_metadata,
    is_feature_key,
)
from mucg_plugin.checkpoint.validation import (
    validate_epoch_length,
    validate_image_list,
    validate_state_dict,
)
from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.hooks.checkpoint_meta_hook import CheckpointMetaHook, get_feature_settings
from mucg_plugin.hooks.utils import (
    find_hook,
    get_batch_sampler,
    get_model,
    get_pseudo_label_states,
    get_train_dataset,
    is_resuming,
    is_training,
)
from mucg_plugin.models.co_teaching import CoTeachingModel
from mucg_plugin.models.two_stream import match_infrared_stems
from mucg_plugin.utils.errors import MUCGError


@HOOKS.register_module()
class CheckpointLoadingHook(Hook):
    """Selects and validates the state that resuming, fine-tuning or testing loads."""

    priority = 'VERY_HIGH'

    def before_run(self, runner: Runner) -> None:
        # MMEngine's loader reads a path without SAFE_SCHEME, and checks no CRC.
        path = runner._load_from or (runner._resume and find_latest_checkpoint(runner.work_dir))
        if path and is_zipfile(path):
            verify_checksums(path)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if not has_checkpoint_metadata(checkpoint):
            raise MUCGError('The checkpoint is not a mucg_plugin checkpoint.')
        metadata, weights = get_checkpoint_metadata(checkpoint), checkpoint['state_dict']
        get_model(runner).data_preprocessor.set_default_normalization(metadata['preprocessing'])
        match_infrared_stems(get_model(runner), weights)
        expected = get_model(runner).state_dict()
        backbone = get_model(runner).networks[0].encoder.backbone
        migrate_unsplit_checkpoint(checkpoint, backbone, expected, is_resuming(runner))
        is_fine_tuning = is_training(runner) and not is_resuming(runner)
        if is_fine_tuning:  # the classifier keeps its initial weights
            weights |= {key: value for key, value in expected.items() if key.endswith('classifier')}
        elif is_resuming(runner):
            validate_resume(checkpoint, runner.cfg, get_train_dataset(runner))
            validate_epoch_length(checkpoint, len(get_batch_sampler(runner)))
            restore_pseudo_labels(runner, metadata)
            update_schedule_state(runner, checkpoint)
        else:  # testing uses only the encoder, and a slim checkpoint has nothing else
            encoder_weights = {
                key: value for key, value in weights.items() if is_feature_key(key, metadata)
            }
            other_weights = {
                key: weights.get(key, value)
                for key, value in expected.items()
                if not is_feature_key(key, metadata)
            }
            weights = checkpoint['state_dict'] = encoder_weights | other_weights
            expected |= other_weights
        if not is_fine_tuning:  # the image size is validated with the dataset that is evaluated
            current = get_feature_settings(runner, metadata['preprocessing']['image_size'])
            reject_feature_differences(find_feature_differences(metadata, current))
        validate_state_dict(expected, weights, "The checkpoint's weights")
        _set_ensemble(runner, 'test_network_count' not in metadata)

    def before_train_epoch(self, runner: Runner) -> None:
        _set_ensemble(runner, False)  # as in the checkpoint that this epoch writes

    def before_val(self, runner: Runner) -> None:
        _validate_image_size(runner, runner.val_dataloader.dataset)

    def before_test(self, runner: Runner) -> None:
        _validate_image_size(runner, runner.test_dataloader.dataset)


def restore_pseudo_labels(runner: Runner, metadata: CheckpointMetadata) -> None:
    """Load the checkpoint's pseudo-labels, or raise MUCGError if the training images differ."""
    validate_image_list(metadata, get_train_dataset(runner).records)
    for state, saved in zip(
        get_pseudo_label_states(runner), metadata['pseudo_labels'], strict=False
    ):
        decode_pseudo_labels(saved, state)


def _set_ensemble(runner: Runner, is_ensemble: bool) -> None:
    if isinstance(model := get_model(runner), CoTeachingModel):
        model.is_ensemble = is_ensemble


def _validate_image_size(runner: Runner, dataset: VIReIDDataset) -> None:
    if not is_training(runner):  # a run may evaluate at another size, which its results list
        provenance = find_hook(runner, CheckpointMetaHook)
        reject_feature_differences(provenance.find_overrides(runner, dataset.image_size))
