"""Checks that a checkpoint matches the model, the data and the run that load it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from mucg_plugin.checkpoint.schema import CheckpointMetadata, decode_image_list
from mucg_plugin.structures.image_record import ImageRecord
from mucg_plugin.utils.errors import MUCGError


def validate_state_dict(
    expected: Mapping[str, Tensor], actual: Mapping[str, Any], source: str
) -> None:
    """Raise MUCGError unless `actual` is finite and has the keys and shapes of `expected`.

    `source` describes `actual` in the message, as in "The checkpoint's weights".
    """
    mismatches = {
        'missing': [key for key in expected if key not in actual],
        'unexpected': [key for key in actual if key not in expected],
        'of another shape': [
            key
            for key, value in expected.items()
            if key in actual and getattr(actual[key], 'shape', None) != value.shape
        ],
    }
    if summary := _summarize_differences(mismatches):
        raise MUCGError(f'{source} do not match the model: {summary}.')
    if non_finite_key := find_non_finite_key(actual):
        raise MUCGError(f'{source} are not finite in {non_finite_key}.')


def find_non_finite_key(weights: Mapping[str, Tensor]) -> str | None:
    """Return the key of the first tensor that contains a NaN or an infinity, if any does."""
    return next(
        (key for key, value in weights.items() if not value.sum(dtype=torch.float32).isfinite()),
        None,
    )


def validate_image_list(metadata: CheckpointMetadata, records: Sequence[ImageRecord]) -> None:
    """Raise MUCGError unless the checkpoint's pseudo-labels belong to the training `records`."""
    if 'images' not in metadata:
        raise MUCGError('A slim checkpoint has no pseudo-labels. Use the epoch_N.pth of the run.')
    saved, current = (
        {record.path: (record.is_infrared, record.identity) for record in image_list}
        for image_list in (decode_image_list(metadata['images']), records)
    )
    changes = {
        'added': [path for path in current if path not in saved],
        'removed': [path for path in saved if path not in current],
        'relabeled': [path for path, value in current.items() if saved.get(path, value) != value],
    }
    if summary := _summarize_differences(changes):
        raise MUCGError(f'The training images have changed since the checkpoint: {summary}.')


def validate_image_content(metadata: CheckpointMetadata, digests: Mapping[str, str]) -> None:
    """Raise MUCGError unless the checkpoint's training images have the content `digests`, by path.

    A checkpoint without `image_digests` has the digest of one visible image per identity.
    """
    records = decode_image_list(metadata['images'])
    if 'image_digests' in metadata:
        saved = zip(records, metadata['image_digests'].split(), strict=True)
    else:
        record_by_identity = {r.identity: r for r in records if not r.is_infrared}
        saved = zip(record_by_identity.values(), metadata['trained_on'][-1]['digests'], strict=True)
    changed = [record.path for record, digest in saved if digests[record.path] != digest]
    if summary := _summarize_differences({'with other content': changed}):
        raise MUCGError(f'The training images have changed since the checkpoint: {summary}.')


def validate_epoch_length(checkpoint: Mapping[str, Any], steps_per_epoch: int) -> None:
    """Raise MUCGError if the checkpoint's run had another number of steps per epoch."""
    saved_steps = checkpoint['meta']['iter'] // checkpoint['meta']['epoch']
    if saved_steps != steps_per_epoch:
        raise MUCGError(
            f'The run had {saved_steps} steps per epoch and would now have {steps_per_epoch}. '
            'Resume it with the same number of ranks, batch_size and steps_per_epoch.'
        )


def _summarize_differences(differences: Mapping[str, Sequence[str]]) -> str:
    return ', '.join(
        f'{len(names)} {kind} (first {names[0]})' for kind, names in differences.items() if names
    )
