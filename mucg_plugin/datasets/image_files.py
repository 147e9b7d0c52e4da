"""Reads the image files of a data root, and records the digest of each."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from mmengine.dist import all_gather_object

from mucg_plugin.datasets.image_cache import ImageCache
from mucg_plugin.datasets.image_io import compute_content_digest, inspect_image, read_image
from mucg_plugin.datasets.validation import map_in_workers
from mucg_plugin.structures.image_record import ImageRecord
from mucg_plugin.utils.errors import MUCGError

type _Inspection = tuple[str, str, str | None]  # path, digest, error


class ImageFiles:
    """The image files under `root`.

    Args:
        root: The data root.
        image_size: The (height, width) that images are resized to.
        cache_directory: A directory in which to cache resized images, or None.

    Attributes:
        digests: The content digest of each file that has been read, by path.
    """

    def __init__(
        self, root: Path, image_size: tuple[int, int], cache_directory: Path | None
    ) -> None:
        self.root, self.image_size, self.cache_directory = root, image_size, cache_directory
        self.digests: dict[str, str] = {}

    def decode_image(self, record: ImageRecord) -> np.ndarray:
        """Return the resized (height, width, 3) image."""
        return read_image(self.root / record.path, self.image_size, self.cache_directory)

    def get_digest(self, record: ImageRecord) -> str:
        """Return the content digest. A file that has not been read is read without decoding.

        Raises:
            MUCGError: If the file cannot be read.
        """
        if record.path not in self.digests:
            try:
                content = (self.root / record.path).read_bytes()
            except OSError as error:
                raise MUCGError(f'Cannot read {error.filename}: {error.strerror}.') from error
            self.digests[record.path] = compute_content_digest(content)
        return self.digests[record.path]

    def inspect_images(self, records: Sequence[ImageRecord]) -> list[str]:
        """Read and verify the images, and return an error per invalid image."""
        return self._record_inspections(map_in_workers(self._inspect_image, records))

    def preload_images(self, records: Sequence[ImageRecord], cache: ImageCache) -> list[str]:
        """Like `inspect_images`, but also fill `cache`. Every rank must call it."""
        inspections = map_in_workers(
            partial(self._preload_image, records, cache), cache.preload_indices
        )
        errors = self._record_inspections(
            [item for rank_items in all_gather_object(inspections) for item in rank_items]
        )
        return sorted(set(errors))  # each host reads all images

    def _preload_image(
        self, records: Sequence[ImageRecord], cache: ImageCache, index: int
    ) -> _Inspection:
        return self._inspect_image(records[index], cache if index < cache.capacity else None, index)

    def _inspect_image(
        self, record: ImageRecord, cache: ImageCache | None = None, cache_index: int = 0
    ) -> _Inspection:
        size = None if cache is None else self.image_size
        digest, pixels, error = inspect_image(
            os.path.join(self.root, record.path), size, self.cache_directory
        )
        if cache is not None and pixels is not None:
            cache.store_image(cache_index, pixels)
        return record.path, digest, error and f'{record.format_location()}: {error}'

    def _record_inspections(self, inspections: Sequence[_Inspection]) -> list[str]:
        """Store the digests, and return the errors."""
        self.digests |= {path: digest for path, digest, error in inspections if not error}
        return [error for _, _, error in inspections if error]
