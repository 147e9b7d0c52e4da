"""Finds the checkpoint to resume, and checks that resuming it continues the run that wrote it."""

from typing import Any

from mmengine import Config

from mucg_plugin.checkpoint.comparison import format_differences
from mucg_plugin.checkpoint.io import CorruptCheckpointError, list_checkpoints, read_checkpoint
from mucg_plugin.checkpoint.schema import get_checkpoint_metadata
from mucg_plugin.checkpoint.selection import find_validation_differences
from mucg_plugin.checkpoint.training_settings import find_training_differences
from mucg_plugin.checkpoint.validation import validate_image_content, validate_image_list
from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.utils.errors import MUCGError


def read_latest_checkpoint(work_dir: str) -> tuple[str, dict[str, Any]] | None:
    """Return the path and the content of a run's latest valid checkpoint, if it has any.

    Raises:
        CorruptCheckpointError: If all its checkpoints are corrupt.
    """
    checkpoint_paths = list_checkpoints(work_dir)
    for path in reversed(checkpoint_paths):
        try:
            return str(path), read_checkpoint(path)
        except CorruptCheckpointError as error:
            if path == checkpoint_paths[0]:
                raise
            print(f'{error} Trying the previous checkpoint.')
    return None


def validate_resume(checkpoint: dict[str, Any], cfg: Config, dataset: VIReIDDataset) -> None:
    """Raise MUCGError unless `cfg` and the training `dataset` are those of the checkpoint's run.

    The images are loaded last, so that the other errors are immediate. Every rank must call it.
    """
    metadata = get_checkpoint_metadata(checkpoint)
    differences = find_training_differences(checkpoint, cfg)
    if 'validation' in metadata:
        differences |= find_validation_differences(metadata['validation'], cfg)
    if differences:
        raise MUCGError(
            f'Cannot resume with other settings: {format_differences(differences)}. '
            'Restore them, or start a new run in another --work-dir.'
        )
    validate_image_list(metadata, dataset.records)
    cameras = metadata.get('camera_indices')
    if cameras and list(map(int, cameras.split())) != dataset.camera_indices:
        raise MUCGError('The cameras of the training images have changed since the checkpoint.')
    if 'optimizer' not in checkpoint:
        raise MUCGError('The checkpoint was saved without its optimizer, so it cannot be resumed.')
    epoch, max_epochs = checkpoint['meta']['epoch'], (cfg.get('train_cfg') or {}).get('max_epochs')
    if max_epochs is not None and max_epochs < epoch:
        raise MUCGError(
            f'Cannot resume with train_cfg.max_epochs={max_epochs}: the checkpoint is of epoch '
            f'{epoch}.'
        )
    dataset.load_images()
    validate_image_content(metadata, dataset.get_content_digests())
