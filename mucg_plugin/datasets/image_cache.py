"""Decodes each image of a split once per run, into memory."""

import math
from collections.abc import Callable

import numpy as np
from mmengine.dist import get_rank

from mucg_plugin.utils import shared_memory
from mucg_plugin.utils.hardware import get_available_memory


class ImageCache:
    """Resized 8-bit images by index, shared by the ranks and loader workers of a host.

    The first `capacity` images are kept once decoded. The others are decoded on each request.
    Every rank must construct the cache at the same point.

    Args:
        image_count: The number of images.
        image_size: Their (height, width).
        memory_fraction: The fraction of the available memory that the cache may use. With 0, or
            outside Linux, nothing is kept.

    Attributes:
        preload_indices: This rank's part of the host's images, when all are to be read.
    """

    def __init__(
        self, image_count: int, image_size: tuple[int, int], memory_fraction: float
    ) -> None:
        self.capacity = 0
        self.preload_indices = range(image_count)
        self._shape = (*image_size, 3)
        # An entry is the pixels and one flag byte, which is written after them.
        self._entry_bytes = math.prod(self._shape) + 1
        if memory_fraction and image_count and shared_memory.IS_SUPPORTED:
            host_ranks = shared_memory.get_host_ranks()
            max_bytes = int(memory_fraction * get_available_memory())
            size = max(1, min(image_count * self._entry_bytes, max_bytes))
            self._buffer = shared_memory.create_host_buffer(size, host_ranks)
            self.capacity = len(self._buffer.array) // self._entry_bytes
            self.preload_indices = range(host_ranks.index(get_rank()), image_count, len(host_ranks))

    def get_image(self, index: int, decode: Callable[[int], np.ndarray]) -> np.ndarray:
        """Return a read-only (height, width, 3) image, calling `decode(index)` on a miss."""
        if index >= self.capacity:
            return decode(index)
        start, flag_offset = self._get_entry_offsets(index)
        if not self._buffer.array[flag_offset]:
            self.store_image(index, decode(index))
        return self._buffer.array[start:flag_offset].reshape(self._shape)

    def store_image(self, index: int, image: np.ndarray) -> None:
        """Store a (height, width, 3) image. `index` must be less than `capacity`."""
        start, flag_offset = self._get_entry_offsets(index)
        self._buffer.write(start, image.tobytes())
        self._buffer.write(flag_offset, b'\1')

    def _get_entry_offsets(self, index: int) -> tuple[int, int]:
        """Return the byte offsets of an entry's pixels and of its flag."""
        start = index * self._entry_bytes
        return start, start + self._entry_bytes - 1
