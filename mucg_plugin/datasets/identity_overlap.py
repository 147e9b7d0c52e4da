"""Prevents the evaluation of a model on its training identities."""

from collections.abc import Sequence

from mmpretrain.registry import DATASETS

from mucg_plugin.checkpoint.schema import TrainingMetadata
from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.datasets.image_io import compute_content_digest
from mucg_plugin.utils.errors import MUCGError


def build_training_metadata(dataset: VIReIDDataset) -> TrainingMetadata:
    """Return the training identities, and the digests of all training images."""
    return {
        **dataset.get_metadata(),  # type: ignore[typeddict-item]
        'people': dataset.identities,
        'digests': sorted(set(dataset.get_content_digests().values())),
        'infrared_labels_used': sum(bool(record.identity) for record in dataset.infrared_records),
    }


def check_identity_overlap(trained_on: Sequence[TrainingMetadata], dataset: VIReIDDataset) -> None:
    """Raise `MUCGError` if the test dataset has an image or an identity of `trained_on`."""
    test_identities = {record.identity for record in dataset.records}
    for training in trained_on:
        overlap = test_identities.intersection(training['people'])
        copies = []
        is_same_dataset = training['name'] == type(dataset).__name__
        # Between benchmarks, which are used as published, the names alone are compared.
        if not (dataset.PUBLISHED and (is_same_dataset or _is_benchmark(training['name']))):
            training_digests, digests = set(training['digests']), dataset.get_content_digests()
            copies = [r for r in dataset.records if digests[r.path] in training_digests]
            # Two datasets may share identity names, so a name counts only if they share an image.
            is_same_dataset = bool(overlap) and _has_training_image(dataset, training_digests)
        if copies:
            count = len({record.identity for record in copies})
            raise MUCGError(
                f'The model is trained on {count} of the {len(test_identities)} test identities, '
                f'which would inflate its scores: {len(copies):,} test images have the same '
                f'content as a training image (first {copies[0].format_location()}).'
            )
        if overlap and is_same_dataset:
            raise MUCGError(
                f'The model is trained on {len(overlap)} of the {len(test_identities)} test '
                f'identities (first {min(overlap)!r}), which would inflate its scores. '
                'Use the split or trial that it was trained with.'
            )


def _is_benchmark(dataset_name: str) -> bool:
    return bool(getattr(DATASETS.get(dataset_name), 'PUBLISHED', None))


def _has_training_image(dataset: VIReIDDataset, digests: set[str]) -> bool:
    """Return whether a visible image in the training split of `dataset` has one of `digests`."""
    paths = (dataset.root / record.path for record in dataset.visible_records)
    return any(
        compute_content_digest(path.read_bytes()) in digests for path in paths if path.is_file()
    )
