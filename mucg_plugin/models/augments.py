"""Augmentation of an 8-bit batch, in place and on its device.

The built-in augmentations transform the whole batch and select with a random mask, so they have
static shapes and never synchronize with the device.
"""

import math
import random
from collections.abc import Sequence

import torch
from mmpretrain.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms.v2.functional import rgb_to_grayscale

from mucg_plugin.structures.batch_info import BatchInfo

# torchvision's RandomErasing samples up to 10 boxes, with aspect ratios in this range.
_ERASE_ATTEMPTS, _ERASE_LOG_RATIOS = 10, (math.log(0.3), math.log(3.3))


class BatchAugment(nn.Module):
    """Base class of augmentations. A subclass implements `apply_to`.

    Args:
        prob: The probability that an image is augmented.

    Attributes:
        visible_only: If True, infrared images are left unchanged.
    """

    visible_only = False

    def __init__(self, prob: float = 0.5) -> None:
        super().__init__()
        self.prob = prob

    def forward(self, images: Tensor, info: BatchInfo) -> tuple[Tensor, BatchInfo]:
        self.apply_to_batch(images[: info.num_visible] if self.visible_only else images)
        return images, info

    def apply_to_batch(self, images: Tensor) -> None:
        """Augment each of (batch, 3, height, width) `images` with probability `prob`, in place."""
        for image in images:
            if random.random() < self.prob:
                self.apply_to(image)

    def apply_to(self, image: Tensor) -> None:
        """Augment a (3, height, width) image in place."""
        raise NotImplementedError

    def sample_mask(self, images: Tensor) -> Tensor:
        """Return a (batch, 1, 1, 1) mask that is True with probability `prob`."""
        return torch.rand(len(images), 1, 1, 1, device=images.device) < self.prob


@MODELS.register_module()
class BatchFlip(BatchAugment):
    """Horizontal flip.

    Args:
        prob: The probability that an image is flipped.
        by_identity: Whether all images with one label are flipped together, so that their grid
            cells still correspond.
    """

    def __init__(self, prob: float = 0.5, by_identity: bool = False) -> None:
        super().__init__(prob)
        self.by_identity = by_identity

    def forward(self, images: Tensor, info: BatchInfo) -> tuple[Tensor, BatchInfo]:
        if not self.by_identity:
            return super().forward(images, info)
        first_indices = (info.labels[:, None] == info.labels).byte().argmax(1)
        _copy_masked(images, images.flip(3), self.sample_mask(images)[first_indices])
        return images, info

    def apply_to_batch(self, images: Tensor) -> None:
        _copy_masked(images, images.flip(3), self.sample_mask(images))


@MODELS.register_module()
class BatchGrayscale(BatchAugment):
    """Converts visible images to grayscale."""

    visible_only = True

    def apply_to_batch(self, images: Tensor) -> None:
        gray = torch.stack([rgb_to_grayscale(images)[:, 0]] * 3, 3).permute(0, 3, 1, 2)
        _copy_masked(images, gray, self.sample_mask(images))


@MODELS.register_module()
class BatchChannelAugmentation(BatchAugment):
    """Copies one random color channel of a visible image to all three (Ye et al., ICCV 2021)."""

    visible_only = True

    def apply_to_batch(self, images: Tensor) -> None:
        channels = torch.randint(3, (len(images), 1, 1, 1), device=images.device)
        selected = images.gather(1, channels.expand_as(images[:, :1]))
        _copy_masked(images, selected, self.sample_mask(images))


@MODELS.register_module()
class BatchRandomCrop(BatchAugment):
    """Pads each side with `padding` black pixels, and crops to the original size at random."""

    def __init__(self, padding: int = 10, prob: float = 1.0) -> None:
        super().__init__(prob)
        self.padding = padding

    def apply_to_batch(self, images: Tensor) -> None:
        batch_size, _, height, width = images.shape
        top, left = torch.randint(2 * self.padding + 1, (2, batch_size), device=images.device)
        crops = F.pad(images, (self.padding,) * 4).unfold(2, height, 1).unfold(3, width, 1)
        selected = crops[torch.arange(batch_size, device=images.device), :, top, left]
        _copy_masked(images, selected, self.sample_mask(images))


@MODELS.register_module()
class BatchRandomErasing(BatchAugment):
    """Random erasing as in torchvision, filled with ImageNet's mean color.

    Args:
        prob: The probability that an image is augmented.
        area: The range of the erased fraction of the image.
    """

    fill: Tensor

    def __init__(self, prob: float = 0.5, area: Sequence[float] = (0.02, 0.33)) -> None:
        super().__init__(prob)
        self.area = area
        fill = torch.tensor([124.0, 116.0, 104.0]).view(3, 1, 1)
        self.register_buffer('fill', fill, persistent=False)

    def apply_to_batch(self, images: Tensor) -> None:
        batch_size, _, height, width = images.shape
        shape, device = (batch_size, _ERASE_ATTEMPTS), images.device
        areas = height * width * torch.empty(shape, device=device).uniform_(*self.area)
        ratios = torch.empty(shape, device=device).uniform_(*_ERASE_LOG_RATIOS).exp()
        heights, widths = (areas * ratios).sqrt().round(), (areas / ratios).sqrt().round()
        is_valid = (heights < height) & (widths < width)
        first_valid = is_valid.byte().argmax(1, keepdim=True)
        # If no attempt is valid, the height is 0 and nothing is erased.
        row_mask = _sample_interval((heights * is_valid).gather(1, first_valid), height)
        column_mask = _sample_interval(widths.gather(1, first_valid), width)
        row_mask = row_mask & self.sample_mask(images)[:, 0, 0]
        # The mask and the fill are channels-last like the images, which lets a CPU vectorize.
        mask = row_mask.byte()[:, :, None, None] * column_mask.byte()[:, None, :, None].repeat(
            1, 1, 1, 3
        )
        fill = self.fill.flatten().to(images.dtype).repeat(width, 1)
        _copy_masked(images.permute(0, 2, 3, 1), fill, mask)


def _copy_masked(target: Tensor, source: Tensor, mask: Tensor) -> None:
    """Copy `source` into `target` where `mask` is set.

    uint8 arithmetic wraps around, so this is exact. On a CPU it is 4x faster than `torch.where`.
    """
    target.add_((source - target).mul_(mask.to(target.dtype)))


def _sample_interval(lengths: Tensor, size: int) -> Tensor:
    """Return (batch, size) masks of intervals with (batch, 1) `lengths` at uniform positions."""
    starts = (torch.rand_like(lengths) * (size - lengths + 1)).floor()
    positions = torch.arange(size, device=lengths.device)
    return (positions >= starts) & (positions < starts + lengths)


@MODELS.register_module()
class TwoVisibleViews(nn.Module):
    """Duplicates the visible images, and applies `first` to one copy and `second` to the other."""

    def __init__(self, first: Sequence[dict], second: Sequence[dict]) -> None:
        super().__init__()
        self.first = nn.ModuleList(map(MODELS.build, first))
        self.second = nn.ModuleList(map(MODELS.build, second))

    def forward(self, images: Tensor, info: BatchInfo) -> tuple[Tensor, BatchInfo]:
        num_visible = info.num_visible

        def repeat_visible(values: Tensor) -> Tensor:
            return torch.cat([values[:num_visible], values])

        images = repeat_visible(images)
        for view, augments in zip(
            images.split(num_visible), (self.first, self.second), strict=False
        ):
            for augment in augments:
                augment(view, info)
        return images, info.map_tensors(repeat_visible)._replace(num_visible=2 * num_visible)
