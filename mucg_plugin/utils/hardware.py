"""Hardware detection, so that one config runs on both CPU and CUDA."""

import ctypes
import os
import platform
from pathlib import Path

import psutil
import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_CGROUP_ROOT, _CGROUP_MEMBERSHIP = Path('/sys/fs/cgroup'), Path('/proc/self/cgroup')


def get_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return the fastest native floating-point type. Emulated ones are slower than float32."""
    if device.type == 'cuda':
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    is_native = device.type == 'cpu' and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32


def get_device_name(device: torch.device) -> str:
    """Return the model name of a GPU, or of the CPU."""
    if device.type == 'cuda':
        return torch.cuda.get_device_name(device)
    return torch.cpu.get_capabilities().get('cpu_name') or platform.machine()


def get_cpu_count_per_rank() -> int:
    """Return the number of CPUs available to this process, divided by LOCAL_WORLD_SIZE."""
    return max(1, (os.process_cpu_count() or 1) // int(os.environ.get('LOCAL_WORLD_SIZE', 1)))


def get_available_memory() -> int:
    """Return the bytes of RAM that this job can still allocate, on Linux.

    Containers and Slurm jobs see the host's memory, but are killed at their cgroup's limit.
    """
    limits = [psutil.virtual_memory().available]
    resident_bytes = psutil.Process().memory_info().rss
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
        group = Path(line.split(':', 2)[2].lstrip('/'))
        for ancestor in (group, *group.parents):
            for path in (
                _CGROUP_ROOT / ancestor / 'memory.max',  # cgroup v2
                _CGROUP_ROOT / 'memory' / ancestor / 'memory.limit_in_bytes',  # cgroup v1
            ):
                if path.is_file() and (text := path.read_text().strip()).isdecimal():
                    limits.append(int(text) - resident_bytes)
    return max(0, min(limits))


def disable_malloc_trim() -> None:
    """Make glibc reuse freed memory, which avoids page faults on large tensors in every step.

    The setting is process-wide, so library code must not call this. It has no effect with a GPU.
    """
    if platform.libc_ver()[0] == 'glibc' and not torch.cuda.is_available():
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
