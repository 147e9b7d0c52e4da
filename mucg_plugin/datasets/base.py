"""The base class of the datasets: class indices and sample loading."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from mmengine.logging import MMLogger
from torch import Tensor
from torch.utils.data import Dataset

from mucg_plugin.datasets import validation
from mucg_plugin.datasets.discovery import check_path_encoding
from mucg_plugin.datasets.holdout import hold_out_identities
from mucg_plugin.datasets.identities import is_placeholder_identity
from mucg_plugin.datasets.image_cache import ImageCache
from mucg_plugin.datasets.image_files import ImageFiles
from mucg_plugin.datasets.index import DataIndex
from mucg_plugin.datasets.infrared_labels import find_dataset_label_errors, merge_infrared_labels
from mucg_plugin.datasets.pipeline import ImagePipeline
from mucg_plugin.evaluation.protocols import Protocol, build_bidirectional_protocols
from mucg_plugin.structures.image_record import ImageRecord
from mucg_plugin.structures.pseudo_labels import NO_LABEL
from mucg_plugin.structures.sample_request import SampleRequest
from mucg_plugin.utils.errors import MUCGError, require_in_range
from mucg_plugin.utils.hardware import get_cpu_count_per_rank
from mucg_plugin.utils.limits import MAX_IDENTITIES, MAX_IMAGES, MAX_LABELING_CELLS, check_limit
from mucg_plugin.utils.seeding import seed_everything


class VIReIDDataset(Dataset, ABC):
    """One split of a visible-infrared dataset. A subclass defines `read_index` and `HELP`.

    Args:
        data_root: The dataset's root directory.
        split: 'train', 'val' or 'test'.
        image_size: The (height, width) that images are resized to.
        pipeline: Transforms of each training image, an RGB array under the key 'img', which
            must keep its size. The paper's augmentation is not here but in the model's
            `data_preprocessor`, which works on batches.
        infrared_labels: False ignores the identities of infrared training images. True trains on
            those in the dataset, and a path trains on those in that annotations file.
        cache_dir: A directory in which to cache resized images, keyed by content and size.
        val_fraction: If the dataset has no 'val' split, the fraction of the training identities
            that is held out to form one.

    Attributes:
        index: The records of all splits.
        files: The reader of the image files.
        identities: The sorted visible training identities. A class index is an index into them.
        records: This split's images. For 'train', `visible_records + infrared_records`.
        camera_indices: For each record, the index of its (modality, camera) pair among those of
            the split, with the visible cameras first.

    Raises:
        MUCGError: If an argument is invalid, `data_root` is missing or a size limit is exceeded.
    """

    # The download source and directory layout, appended to error messages.
    HELP: ClassVar[str]
    # The published counts: split -> (identities, visible images, infrared images).
    PUBLISHED: ClassVar[dict[str, tuple[int, int, int]]] = {}

    def __init__(
        self,
        data_root: str,
        split: str = 'train',
        image_size: Sequence[int] = (288, 144),
        pipeline: Sequence[dict] = (),
        infrared_labels: bool | str | Path = False,
        cache_dir: str | None = None,
        val_fraction: float = 0,
    ) -> None:
        if split not in ('train', 'val', 'test'):
            raise MUCGError(f'split must be "train", "val" or "test", not {split!r}.')
        require_in_range(0, 1, val_fraction=val_fraction)
        match image_size:
            case [int(height), int(width)] if min(height, width) > 0:
                self.image_size = (height, width)
            case _:
                raise MUCGError(f'image_size must be (height,width) in pixels, not {image_size!r}.')
        if not isinstance(infrared_labels, int | str | Path | None):
            raise MUCGError(
                f'infrared_labels must be True, False or a path, not {infrared_labels!r}.'
            )
        if pipeline and split != 'train':
            raise MUCGError(f'pipeline must be empty with split="{split}": it applies to training.')
        self.root = Path(data_root).expanduser()
        check_path_encoding(self.root.resolve())
        self.split = split
        self.pipeline = ImagePipeline(pipeline)
        cache_directory = Path(cache_dir).expanduser() if cache_dir else None
        self.files = ImageFiles(self.root, self.image_size, cache_directory)
        if not self.root.is_dir():
            raise MUCGError(
                f'data_root={self.root} is not a directory; set it with --data-root. {self.HELP}'
            )
        self.index = self.read_index()
        check_limit(sum(map(len, self.index.splits.values())), MAX_IMAGES, 'images')
        if val_fraction and not (self.index.val or self.index.errors):
            hold_out_identities(self.index, val_fraction)

        # Sorted, so that the order of an index file cannot leak infrared identities.
        train = sorted(self.index.train, key=lambda record: (record.is_infrared, record.path))
        self.visible_records = [record for record in train if not record.is_infrared]
        self.infrared_records = [
            record._replace(identity='') for record in train if record.is_infrared
        ]
        self.identities = sorted({record.identity for record in self.visible_records})
        self._label_by_identity = {
            identity: label for label, identity in enumerate(self.identities)
        }
        self.visible_labels = self.encode_labels(self.visible_records)
        check_limit(len(self.identities), MAX_IDENTITIES, 'training identities')
        check_limit(
            len(self.identities) * len(self.infrared_records),
            MAX_LABELING_CELLS,
            'pairs of an infrared training image and a training identity',
        )
        if infrared_labels:
            self._load_infrared_labels(infrared_labels)
        self.records = self._get_split_records()[split]
        cameras = [(record.is_infrared, record.camera) for record in self.records]
        index_by_camera = {camera: index for index, camera in enumerate(sorted(set(cameras)))}
        self.camera_indices = [index_by_camera[camera] for camera in cameras]
        self.image_cache = ImageCache(len(self.records), self.image_size, memory_fraction=0)
        self._image_errors: list[str] | None = None  # set by `load_images`
        self._is_initialized = False

    @abstractmethod
    def read_index(self) -> DataIndex:
        """Return the records of all splits, without opening an image."""

    def protocols(self) -> list[Protocol]:
        """Return the evaluation protocols of the test split, the primary protocol first."""
        return build_bidirectional_protocols(self.index.test)

    def build_validation_protocols(self) -> list[Protocol]:
        """Return the evaluation protocols of the validation split."""
        return build_bidirectional_protocols(self.index.val)

    def get_metadata(self) -> dict[str, Any]:
        """Return the description of the dataset that checkpoints and results store."""
        return {'name': type(self).__name__, 'root': str(self.root.resolve())}

    @property
    def metainfo(self) -> dict[str, Any]:
        """What MMEngine stores in checkpoints ('train') or passes to metrics."""
        if self.split == 'train':
            return {'classes': self.identities}
        build_protocols = self.build_validation_protocols if self.split == 'val' else self.protocols
        return {'records': self.records, 'protocols': build_protocols() if self.records else []}

    def encode_labels(self, records: Sequence[ImageRecord]) -> Tensor:
        """Return (records,) class indices, with NO_LABEL for identities not in `identities`."""
        labels = [self._label_by_identity.get(record.identity, NO_LABEL) for record in records]
        return torch.tensor(labels, dtype=torch.long)

    def get_infrared_ground_truth(self) -> list[ImageRecord]:
        """Return `infrared_records` with the dataset's ground-truth identities, if it has any."""
        records = self._get_infrared_index()
        labels = {record.identity for record in records}.difference(self.identities)
        placeholders = set(filter(is_placeholder_identity, labels))
        return [
            record._replace(identity='') if record.identity in placeholders else record
            for record in records
        ]

    def get_split_counts(self, split: str) -> tuple[int, int, int]:
        """Return the numbers of identities, visible images and infrared images in `split`."""
        if split == 'train':
            return len(self.identities), len(self.visible_records), len(self.infrared_records)
        records = self.index.splits[split]
        infrared_count = sum(record.is_infrared for record in records)
        identity_count = len({record.identity for record in records})
        return identity_count, len(records) - infrared_count, infrared_count

    def get_content_digests(self) -> dict[str, str]:
        """Return the digest of each image file of this split, by path, in the order of `records`.

        Raises:
            MUCGError: If a file cannot be read.
        """
        return {record.path: self.files.get_digest(record) for record in self.records}

    def validate(self, image_errors: Sequence[str] = ()) -> list[str]:
        """Return the warnings, or raise `MUCGError` with all errors and `image_errors`.

        No image is opened. Content is compared among the images that have been read.
        """
        errors = list(image_errors)
        if not self.PUBLISHED:  # a benchmark is used as published, with any duplicates
            splits = self._get_split_records()
            errors += validation.find_content_conflicts(splits, self.files.digests)
        warnings = validation.validate_index(self.root, self.index, self.split, errors)
        if self.index.test:
            self.protocols()  # raises if a protocol file is invalid
        counts = {split: self.get_split_counts(split) for split in self.index.splits}
        return [*warnings, *validation.find_count_mismatches(counts, self.PUBLISHED)]

    def load_images(self) -> list[str]:
        """Decode the images into the cache, once, and return an error per invalid image."""
        if self._image_errors is None:
            # Without a GPU, the activations need the same memory.
            memory_fraction = 0.5 if self.split == 'train' and torch.cuda.is_available() else 0.25
            self.image_cache = ImageCache(len(self.records), self.image_size, memory_fraction)
            self._image_errors = self.files.preload_images(self.records, self.image_cache)
        return self._image_errors

    def full_init(self) -> None:
        """Load the images and validate the split. MMEngine's loaders call it."""
        if self._is_initialized:
            return
        errors = self.load_images()
        if errors and self.split == 'train':  # list all unreadable images together
            errors = errors + self.files.inspect_images([*self.index.val, *self.index.test])
        for warning in self.validate(errors):
            MMLogger.get_current_instance().warning(warning)
        self._is_initialized = True

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, key: int | SampleRequest) -> dict[str, Any]:
        """Return an untransformed sample for an index, or a training sample for a request.

        The sample has the fields of `SampleRequest`, 'is_synthetic', 'camera_index' and a
        (height, width, 3) 'img'.
        """
        if isinstance(key, SampleRequest):
            request = key
        else:
            request = SampleRequest(key, NO_LABEL, 1.0, self.records[key].is_infrared, seed=0)
        image = self.image_cache.get_image(request.sample_index, self._decode_image)
        is_synthetic = request.is_infrared and not self.records[request.sample_index].is_infrared
        sample = {'img': image, 'is_synthetic': is_synthetic, **request._asdict()}
        sample['camera_index'] = self.camera_indices[request.sample_index]
        if isinstance(key, SampleRequest) and self.pipeline.transforms:
            seed_everything(request.seed)
            sample = self.pipeline(sample)
        return sample

    def __getitems__(self, keys: Sequence[int | SampleRequest]) -> list[dict[str, Any]]:
        """Return the samples of a batch, decoding uncached images in threads."""
        # A pipeline uses the global random state, which threads would share.
        uses_pipeline = self.pipeline.transforms and isinstance(keys[0], SampleRequest)
        if uses_pipeline or self.image_cache.capacity == len(self):
            return [self[key] for key in keys]
        with ThreadPoolExecutor(get_cpu_count_per_rank()) as pool:
            return list(pool.map(self.__getitem__, keys))

    def _decode_image(self, index: int) -> np.ndarray:
        return self.files.decode_image(self.records[index])

    def _get_split_records(self) -> dict[str, list[ImageRecord]]:
        """Return the index by split, with only the infrared labels that training may use."""
        return {**self.index.splits, 'train': self.visible_records + self.infrared_records}

    def _get_infrared_index(self) -> list[ImageRecord]:
        records = (record for record in self.index.train if record.is_infrared)
        return sorted(records, key=lambda record: record.path)

    def _load_infrared_labels(self, source: bool | str | Path) -> None:
        if isinstance(source, str | Path):
            self.infrared_records, errors = merge_infrared_labels(
                self.infrared_records, Path(source).expanduser(), self.identities
            )
            self.index.errors += errors
            return
        self.infrared_records = self._get_infrared_index()
        if not any(record.identity for record in self.infrared_records):
            self.index.errors.append(f'infrared_labels={source}, but the data has none')
        elif not self.PUBLISHED:  # a benchmark may have identities without visible images
            self.index.errors += find_dataset_label_errors(self.infrared_records, self.identities)
