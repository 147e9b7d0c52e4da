"""Collates samples into a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.dataset import COLLATE_FUNCTIONS

from mucg_plugin.structures.batch_info import BatchInfo


@COLLATE_FUNCTIONS.register_module()
def vireid_collate(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Stack 8-bit images as (batch, 3, height, width), channels-last, the visible ones first.

    In a process that uses CUDA, the tensors are pinned, so that their transfer is asynchronous.
    """
    samples = sorted(samples, key=lambda sample: sample['is_infrared'])
    pin_memory = torch.cuda.is_initialized()  # False in loader workers

    def collect_field(key: str) -> torch.Tensor:
        return torch.tensor([sample[key] for sample in samples], pin_memory=pin_memory)

    arrays = [sample['img'] for sample in samples]
    dtype = torch.from_numpy(np.empty(0, arrays[0].dtype)).dtype  # a pipeline may change it
    images = torch.empty((len(arrays), *arrays[0].shape), dtype=dtype, pin_memory=pin_memory)
    np.stack(arrays, out=images.numpy())
    has_synthetic = any(sample['is_synthetic'] for sample in samples)
    info = BatchInfo(
        indices=collect_field('sample_index'),
        labels=collect_field('label'),
        confidence=collect_field('confidence'),
        num_visible=sum(not sample['is_infrared'] for sample in samples),
        is_synthetic=collect_field('is_synthetic') if has_synthetic else None,
        cameras=collect_field('camera_index'),
    )
    return {'inputs': images.permute(0, 3, 1, 2), 'data_samples': info}
