"""Conversion of the data loader's uint8 batch to the network input."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.model import BaseDataPreprocessor
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mucg_plugin.models.synthetic_infrared import synthesize_infrared

_IMAGENET_NORMALIZATION = {'mean': (123.675, 116.28, 103.53), 'std': (58.395, 57.12, 57.375)}


@MODELS.register_module()
class VIReIDDataPreprocessor(BaseDataPreprocessor):
    """Moves a batch to the device, augments it when training, and normalizes it.

    Args:
        augments: Named batch augmentations, applied in order. None removes an inherited one.
        mean: The mean of each RGB channel, on a scale of 0 to 255. The default is that of the
            loaded checkpoint, else of the backbone, else of ImageNet.
        std: The standard deviation of each RGB channel, with the same scale and default.
    """

    scale: Tensor
    shift: Tensor

    def __init__(
        self,
        augments: dict[str, dict | None] | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> None:
        super().__init__(non_blocking=torch.cuda.is_available())
        self.augments = nn.ModuleList(MODELS.build(cfg) for cfg in (augments or {}).values() if cfg)
        self.configured_normalization = {
            name: values for name, values in (('mean', mean), ('std', std)) if values is not None
        }
        self.set_default_normalization(None)

    def set_default_normalization(self, defaults: Mapping[str, Any] | None) -> None:
        """Use `defaults`, or ImageNet's, for a `mean` or `std` that the constructor did not get."""
        values = {**(defaults or _IMAGENET_NORMALIZATION), **self.configured_normalization}
        self.mean, self.std = list(values['mean']), list(values['std'])
        scale = 1 / torch.tensor(self.std)
        shift = -torch.tensor(self.mean) * scale
        self.register_buffer('scale', scale.to(self.device), persistent=False)
        self.register_buffer('shift', shift.to(self.device), persistent=False)

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        data = self.cast_data(data)
        images, info = data['inputs'], data.get('data_samples')
        if training:
            images = images.clone()
            if info.is_synthetic is not None:
                infrared = images[info.num_visible :]
                mask = info.is_synthetic[info.num_visible :, None, None, None]
                torch.where(mask, synthesize_infrared(infrared), infrared, out=infrared)
                info = info._replace(is_synthetic=None)
            for augment in self.augments:
                images, info = augment(images, info)
        return {'inputs': self.normalize(images), 'data_samples': info}

    def normalize(self, images: Tensor) -> Tensor:
        """Normalize (batch, 3, height, width) images to float32, in channels-last layout."""
        # Operate on pixel rows: broadcasting over 3 interleaved channels is not vectorized.
        pixels = images.permute(0, 2, 3, 1)
        pixel_rows, width = pixels.flatten(2).to(torch.float32, copy=True), images.shape[3]
        pixel_rows.mul_(self.scale.repeat(width)).add_(self.shift.repeat(width))
        return pixel_rows.view(pixels.shape).permute(0, 3, 1, 2)
