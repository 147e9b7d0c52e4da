"""Anonymous memory that the ranks and loader workers of one host share.

It is a Linux memfd. Unlike `multiprocessing.shared_memory`, it is not limited by the size of
/dev/shm (64 MB in Docker), has no name in any file system, and is freed after a SIGKILL.
"""

import ctypes
import mmap
import os
import socket
import sys
import weakref
from typing import Any

import numpy as np
from mmengine.dist import all_gather_object, barrier, get_rank

IS_SUPPORTED = sys.platform == 'linux'
_MFD_CLOEXEC = 1


class SharedBuffer:
    """Zero-initialized bytes, allocated when they are first written.

    Args:
        size: The number of bytes.
        source_path: The `path` of an existing buffer to attach to. None creates a new one.

    Attributes:
        array: A read-only uint8 view of the bytes.
    """

    def __init__(self, size: int, source_path: str | None = None) -> None:
        if source_path:
            self._descriptor = os.open(source_path, os.O_RDWR)
        else:
            # Portable Python builds, such as conda's and uv's, may lack os.memfd_create.
            self._descriptor = ctypes.CDLL(None).memfd_create(b'mucg', _MFD_CLOEXEC)
            os.ftruncate(self._descriptor, size)
        weakref.finalize(self, os.close, self._descriptor)
        mapping = mmap.mmap(self._descriptor, size, access=mmap.ACCESS_READ)
        self.array = np.frombuffer(mapping, np.uint8)

    @property
    def path(self) -> str:
        """The path under which another process of the same user opens the buffer."""
        return f'/proc/{os.getpid()}/fd/{self._descriptor}'

    def write(self, offset: int, content: bytes) -> None:
        """Store `content` at `offset`. A system call avoids one page fault per 4 KB."""
        os.pwrite(self._descriptor, content, offset)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedBuffer, (len(self.array), self.path)


def get_host_ranks() -> list[int]:
    """Return the ranks that can share a buffer with this one. Every rank must call it."""
    host = socket.gethostname(), os.readlink('/proc/self/ns/pid')
    return [rank for rank, other in enumerate(all_gather_object(host)) if other == host]


def create_host_buffer(size: int, host_ranks: list[int]) -> SharedBuffer:
    """Return one buffer of the first host rank's `size` per host. Every rank must call it."""
    own_buffer = SharedBuffer(size) if get_rank() == host_ranks[0] else None
    locations = all_gather_object(own_buffer and (size, own_buffer.path))
    buffer = own_buffer or SharedBuffer(*locations[host_ranks[0]])
    barrier()  # the creator must keep its descriptor until the others have attached
    return buffer
