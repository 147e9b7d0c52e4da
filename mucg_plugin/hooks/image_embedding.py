"""Inference passes over training images, divided among the ranks."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from mmengine.runner import Runner
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader

from mucg_plugin.datasets.collate import vireid_collate
from mucg_plugin.engine.distributed import all_gather_by_index
from mucg_plugin.hooks.utils import get_batch_sampler, get_model, get_train_dataset
from mucg_plugin.utils.errors import CollectiveError
from mucg_plugin.utils.progress import track_progress

_GPU_BATCH_SIZE = 256


class ImageFeatures(NamedTuple):
    """The (images, dimension) features of the training images with ascending `indices`."""

    indices: Tensor
    features: Tensor


@torch.no_grad()
def embed_images(
    runner: Runner,
    indices: Tensor,
    embed: Callable[[Tensor, int], Tensor],
    batches: list[list[int]] | None = None,
    cached: ImageFeatures | None = None,
) -> Tensor:
    """Embed training images without augmentation. Every rank must call it, and gets the result.

    Args:
        runner: Supplies the dataset and the data preprocessor.
        indices: (images,) dataset indices in ascending order, at least one.
        embed: Maps normalized images and the number of visible ones to (batch, dimension).
        batches: This rank's batches of `indices`. By default they are in order.
        cached: The features of some of `indices`, which the default batches then omit.

    Returns:
        (images, dimension), on the default accelerator if there is one.

    Raises:
        CollectiveError: If a feature is not finite.
    """
    model = get_model(runner)
    if batches is None:
        is_cpu = model.networks[0].classifier.is_cpu
        batch_size = get_batch_sampler(runner).batch_size if is_cpu else _GPU_BATCH_SIZE
        missing = indices[~torch.isin(indices, cached.indices)] if cached else indices
        rank_indices = missing[runner.rank :: runner.world_size].tolist()
        batches = list(BatchSampler(rank_indices, batch_size, drop_last=False))
    loader = DataLoader(get_train_dataset(runner), batch_sampler=batches, collate_fn=vireid_collate)
    chunks = []
    if cached and runner.rank == 0:
        chunks.append((torch.searchsorted(indices, cached.indices), cached.features))
    for batch in track_progress(loader, 'Embedding training images'):
        positions = torch.searchsorted(indices, batch['data_samples'].indices)
        batch = model.data_preprocessor(batch)
        features = embed(batch['inputs'], batch['data_samples'].num_visible)
        chunks.append((positions, features.contiguous()))  # a view would keep its base tensor
    features = all_gather_by_index(chunks, len(indices))
    if not features.sum().isfinite():
        raise CollectiveError('Training stopped: the features of training images are not finite.')
    return features
