"""The validation state of a run whose scored epoch or training depends on validation metrics."""

import json
from typing import Any

from mmengine import Config

from mucg_plugin.checkpoint.comparison import Differences, convert_to_json_types, find_differences
from mucg_plugin.checkpoint.schema import ValidationMetadata, encode_image_list
from mucg_plugin.configuration.tree import get_value
from mucg_plugin.configuration.validation import find_monitored_metrics
from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.datasets.image_io import compute_content_digest
from mucg_plugin.utils.errors import MUCGError

# The keys that determine when validation runs and what it measures, with their defaults.
_SETTING_DEFAULTS = {
    'default_hooks.checkpoint.rule': None,
    'train_cfg.dynamic_intervals': None,
    'train_cfg.val_begin': 1,
    'train_cfg.val_interval': 1,
    'val_dataloader.dataset': None,
    'val_evaluator': None,
}
_IGNORED_KEYS = (
    'val_dataloader.dataset.cache_dir',
    'val_dataloader.dataset.data_root',
    'val_evaluator.features_file',
)


def build_validation_metadata(cfg: Config, dataset: VIReIDDataset) -> ValidationMetadata:
    """Return the state of a run that has not yet validated on `dataset`."""
    image_list = encode_image_list(dataset.records) + str(dataset.camera_indices)
    return ValidationMetadata(
        settings=json.dumps(_collect_settings(cfg)),
        people=sorted({record.identity for record in dataset.records}),
        image_list_digest=compute_content_digest(image_list.encode()),
        image_digests=' '.join(dataset.get_content_digests().values()),
        history={},
        best_epochs={},
    )


def find_validation_differences(saved: ValidationMetadata, cfg: Config) -> Differences:
    """Return the differences that would make new metrics incomparable with the saved ones."""
    return find_differences(json.loads(saved['settings']), _collect_settings(cfg), _IGNORED_KEYS)


def validate_validation_images(saved: ValidationMetadata, current: ValidationMetadata) -> None:
    """Raise `MUCGError` unless both have the same validation images, labels and content."""
    if any(saved[key] != current[key] for key in ('image_list_digest', 'image_digests')):
        raise MUCGError(
            'The validation images have changed since the checkpoint, so its best score is not '
            'comparable. Restore them, or start a new run in another --work-dir.'
        )


def has_test_identities(validation: ValidationMetadata, test_dataset: VIReIDDataset) -> bool:
    """Return whether the validation images include an image of `test_dataset`."""
    digests, records = set(validation['image_digests'].split()), test_dataset.records
    if test_dataset.PUBLISHED:  # a benchmark may have one file under two identities
        identities = set(validation['people'])
        records = [record for record in records if record.identity in identities]
    return any(test_dataset.files.get_digest(record) in digests for record in records)


def _collect_settings(cfg: Config) -> dict[str, Any]:
    config = cfg.to_dict()
    settings = {key: get_value(config, key, default) for key, default in _SETTING_DEFAULTS.items()}
    return convert_to_json_types(settings | find_monitored_metrics(cfg))
