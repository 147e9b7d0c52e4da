"""Batch samplers that select several identities per batch, each in both modalities."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from mmengine.dataset import DefaultSampler
from mmpretrain.registry import DATA_SAMPLERS
from torch import Tensor

from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.structures.pseudo_labels import NO_LABEL, PseudoLabels
from mucg_plugin.structures.sample_request import SampleRequest
from mucg_plugin.utils.errors import MUCGError, require_positive


@DATA_SAMPLERS.register_module()
class IdentityBatchSampler:
    """Groups infrared images by their pseudo-labels, which it stores in `states`.

    All ranks generate the same batch sequence from the seed and the epoch, and rank r yields
    the batches `r::world_size`.

    Args:
        sampler: Supplies the dataset, seed, epoch and rank.
        batch_size: Images per batch and rank, over both modalities.
        images_per_person: Images per identity and modality in a batch.
        steps_per_epoch: Batches per epoch, over all ranks. The default passes `repeats` times
            over the larger modality.
        repeats: See `steps_per_epoch`.
        visible_only: Replace the infrared half of each batch with more visible images.
        stand_ins: Start with no pseudo-labels instead of random ones, and use synthetic infrared
            for identities without infrared images. Otherwise those identities are excluded,
            unless fewer than 2 would remain.

    Raises:
        MUCGError: If a count is invalid, or the required infrared training images are missing.
    """

    def __init__(
        self,
        sampler: DefaultSampler,
        batch_size: int,
        images_per_person: int = 4,
        steps_per_epoch: int | None = None,
        repeats: int = 1,
        visible_only: bool = False,
        stand_ins: bool = False,
    ) -> None:
        require_positive(
            images_per_person=images_per_person, steps_per_epoch=steps_per_epoch, repeats=repeats
        )
        self.sampler = sampler
        self.dataset: VIReIDDataset = sampler.dataset
        self.batch_size = batch_size
        self.images_per_person = images_per_person
        self.visible_only = visible_only
        self.stand_ins = stand_ins
        self.identities_per_batch, remainder = divmod(batch_size, 2 * images_per_person)
        if remainder or self.identities_per_batch < 2:
            raise MUCGError(
                f'batch_size={batch_size} must be a multiple of 2 * images_per_person = '
                f'{2 * images_per_person}, and at least {4 * images_per_person}.'
            )
        if not (self.dataset.infrared_records or visible_only):
            raise MUCGError(f'{self.dataset.root} has no infrared training images.')
        image_count = max(len(self.dataset.visible_records), len(self.dataset.infrared_records))
        total_steps = steps_per_epoch or math.ceil(repeats * image_count / (batch_size // 2))
        self.steps_per_rank = math.ceil(total_steps / sampler.world_size)
        self.states = [self.create_initial_labels(network=0)]

    def create_initial_labels(self, network: int) -> PseudoLabels:
        """Return the annotated labels, and balanced random ones elsewhere unless `stand_ins`."""
        records, class_count = self.dataset.infrared_records, len(self.dataset.identities)
        state = PseudoLabels(
            labels=self.dataset.encode_labels(records),
            is_annotated=torch.tensor(
                [bool(record.identity) for record in records], dtype=torch.bool
            ),
        )
        if not self.stand_ins:
            rng = np.random.default_rng([self.sampler.seed, network])
            state.set_labels(torch.from_numpy(rng.permutation(len(records)) % class_count))
        return state

    def __len__(self) -> int:
        return self.steps_per_rank

    def __iter__(self) -> Iterator[list[SampleRequest]]:
        return self.generate_batches(self.states[0], stream=0)

    def generate_batches(self, state: PseudoLabels, stream: int) -> Iterator[list[SampleRequest]]:
        """Yield this rank's batches for the epoch.

        A batch has a visible half and then an infrared half, with the same label sequence.

        Args:
            state: The pseudo-labels that group the infrared images.
            stream: Selects one of the epoch's independent random streams.
        """
        rng = np.random.default_rng([self.sampler.seed, self.sampler.epoch, stream, 1])
        visible_queues = _build_class_queues(self.dataset.visible_labels, rng)
        infrared_queues = {} if self.visible_only else _build_class_queues(state.labels, rng)
        use_all_classes = self.visible_only or self.stand_ins or len(infrared_queues) < 2
        classes = list(visible_queues if use_all_classes else infrared_queues)
        label_queue = _ShuffledIndexQueue(np.array(classes), rng)
        offset, confidence = len(self.dataset.visible_records), state.confidence.tolist()
        for step in range(self.steps_per_rank * self.sampler.world_size):
            # The fields of SampleRequest before `seed`, which is generated after the indices.
            visible_half: list[tuple[int, int, float, bool]] = []
            infrared_half: list[tuple[int, int, float, bool]] = []
            for label in label_queue.sample(self.identities_per_batch):
                indices = visible_queues[label].sample(self.images_per_person)
                visible_half += [(index, label, 1.0, False) for index in indices]
                if label in infrared_queues:
                    indices = infrared_queues[label].sample(self.images_per_person)
                    infrared_half += [
                        (offset + index, label, confidence[index], True) for index in indices
                    ]
                else:
                    indices = visible_queues[label].sample(self.images_per_person)
                    infrared_half += [
                        (index, label, 1.0, not self.visible_only) for index in indices
                    ]
            seeds = rng.integers(2**32, size=self.batch_size).tolist()
            if step % self.sampler.world_size == self.sampler.rank:
                yield [
                    SampleRequest(*fields, seed)
                    for fields, seed in zip(visible_half + infrared_half, seeds, strict=True)
                ]


@DATA_SAMPLERS.register_module()
class CoTeachingBatchSampler(IdentityBatchSampler):
    """Interleaves a batch for each of two networks, grouped by the other network's labels."""

    def __init__(self, sampler: DefaultSampler, batch_size: int, **kwargs: Any) -> None:
        super().__init__(sampler, batch_size, **kwargs)
        self.states.append(self.create_initial_labels(network=1))

    def __iter__(self) -> Iterator[list[SampleRequest]]:
        for batches in zip(
            self.generate_batches(self.states[1], stream=0),
            self.generate_batches(self.states[0], stream=1),
            strict=True,
        ):
            yield [request for pair in zip(*batches, strict=True) for request in pair]


class _ShuffledIndexQueue:
    """Samples indices without replacement, and reshuffles when all have been sampled."""

    def __init__(self, indices: np.ndarray, rng: np.random.Generator) -> None:
        self.indices, self.rng = indices, rng
        self.remaining: list[int] = []

    def sample(self, count: int) -> list[int]:
        """Return `count` indices, which are distinct unless `count` exceeds `len(indices)`."""
        sampled: list[int] = []
        while len(sampled) < count:
            if not self.remaining:
                shuffled = self.rng.permutation(self.indices).tolist()
                # Indices that this call has already sampled are popped last.
                self.remaining = sorted(shuffled, key=lambda index: index not in sampled)
            sampled.append(self.remaining.pop())
        return sampled


def _build_class_queues(labels: Tensor, rng: np.random.Generator) -> dict[int, _ShuffledIndexQueue]:
    """Return a queue of indices into `labels` for each label except NO_LABEL."""
    order = labels.numpy().argsort(kind='stable')
    classes, starts = np.unique(labels.numpy()[order], return_index=True)
    groups = zip(classes.tolist(), np.split(order, starts)[1:], strict=True)
    return {
        label: _ShuffledIndexQueue(indices, rng) for label, indices in groups if label != NO_LABEL
    }
