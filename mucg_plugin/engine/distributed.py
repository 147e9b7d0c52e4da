"""Distributed training. MMEngine's assumes CUDA, and collects results through pickled files."""

from typing import Any

import torch
from mmengine.device import get_device
from mmengine.dist import all_reduce, init_dist, is_distributed
from mmengine.model import MMDistributedDataParallel
from mmengine.optim import OptimWrapper
from mmengine.registry import MODEL_WRAPPERS  # the only one that Runner.wrap_model searches
from torch import Tensor, nn


def init_distributed(launcher: str, dist_cfg: dict[str, Any]) -> None:
    """Initialize the process group, with the gloo backend if there is no GPU."""
    if launcher == 'none' or is_distributed():
        return
    if torch.cuda.is_available():
        init_dist(launcher, **dist_cfg)
    else:
        torch.distributed.init_process_group('gloo')


def all_gather_by_index(chunks: list[tuple[Tensor, Tensor]], size: int) -> Tensor:
    """Gather the values of all ranks into one matrix on every rank.

    Args:
        chunks: This rank's pairs of (batch,) dataset indices and (batch, channels) values. The list
            is emptied to free their memory.
        size: The number of samples in the dataset.

    Returns:
        (size, channels), on the default accelerator if there is one.
    """
    channel_count, device = torch.tensor(chunks[0][1].shape[1] if chunks else 0), get_device()
    all_reduce(channel_count, 'max')  # a rank may have no samples
    matrix = torch.zeros(size, int(channel_count), device=device)
    copy_counts = torch.zeros(size, 1, device=device)
    while chunks:
        indices, values = (tensor.to(device) for tensor in chunks.pop())
        matrix[indices], copy_counts[indices] = values, 1
    all_reduce(matrix)
    all_reduce(copy_counts)
    return matrix.div_(copy_counts)  # sampler padding repeats samples across ranks


@MODEL_WRAPPERS.register_module()
class VIReIDDataParallel(MMDistributedDataParallel):
    """A DDP wrapper that also supports CPUs, and uses the model's GuardedTrainStep."""

    def __init__(self, module: nn.Module, device_ids: list[int], **kwargs: Any) -> None:
        is_on_gpu = next(module.parameters()).is_cuda
        super().__init__(module, device_ids=device_ids if is_on_gpu else None, **kwargs)
        self.broadcast_buffers = False  # AverageBuffersHook averages them after each epoch

    def train_step(self, data: dict, optim_wrapper: OptimWrapper) -> dict[str, float]:
        return self.module.guarded_step(self, self.module, data, optim_wrapper)
