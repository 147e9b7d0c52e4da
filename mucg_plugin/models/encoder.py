"""The feature extractor: the part of the model that is deployed."""

import copy
from typing import Any

import torch
from mmengine.model import BaseModule
from mmpretrain.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms.v2.functional import rgb_to_grayscale

from mucg_plugin.models.grid import pool_grid, select_grid_stages
from mucg_plugin.models.local_contrast import normalize_local_contrast
from mucg_plugin.models.multi_stage_embedder import MultiStageEmbedder
from mucg_plugin.models.two_stream import TwoStreamBackbone
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.hardware import get_fastest_dtype

_PRECISIONS = ('auto', 'bfloat16', 'float16', 'float32')


class VIReIDEncoder(BaseModule):
    """Backbone and embedder. See VIReIDModel for the arguments."""

    def __init__(
        self, backbone: dict, embedder: dict, separate_stems: bool = True, precision: str = 'auto'
    ) -> None:
        super().__init__()
        if precision not in _PRECISIONS:
            raise MUCGError(f'precision={precision!r} must be one of {", ".join(_PRECISIONS)}.')
        self.precision = precision
        self.settings = {
            'backbone': backbone,
            'embedder': embedder,
            'separate_stems': separate_stems,
        }
        self.backbone = TwoStreamBackbone(backbone, separate_stems)
        channels = self.backbone.channels
        self.embedder: Any = build_component({**embedder, 'channels': channels[-1]}, channels)
        self.to(memory_format=torch.channels_last)

    @property
    def compute_dtype(self) -> torch.dtype:
        """The backbone's precision on its current device. Everything after it is float32."""
        if self.precision == 'auto':
            return get_fastest_dtype(next(self.parameters()).device)
        return getattr(torch, self.precision)

    def extract_part_features(self, images: Tensor, num_visible: int | None) -> Tensor:
        """Return (batch, parts, channels) features after the BNNeck."""
        with set_precision(images, self.compute_dtype):
            maps = self.backbone(images, num_visible)
        with set_precision(images, torch.float32):
            return self.embedder(maps)[1]

    def pool_grid(self, stage_maps: list[Tensor], batch_size: int) -> Tensor:
        """Return the float32 (batch, cells, channels) grid of the result of `forward_stages`."""
        stages = select_grid_stages(self.backbone.stage_count)
        return pool_grid([stage_maps[stage][:batch_size] for stage in stages])

    def extract_symmetric_grid(self, images: Tensor, num_visible: int | None) -> Tensor:
        """Sum the grids of the grayscale images, their contrast-normalized copies, and negatives.

        It is the same whether a sensor shows a person brighter or darker than the background.
        """
        last_stage = select_grid_stages(self.backbone.stage_count)[-1]

        def extract_grid(gray: Tensor) -> Tensor:
            gray = gray.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
            with set_precision(gray, self.compute_dtype):
                stage_maps = self.backbone.forward_stages(gray, num_visible, last_stage)
                return self.pool_grid(stage_maps, gray.shape[0])

        gray = rgb_to_grayscale(images)
        plain, normalized = (
            extract_grid(view) + extract_grid(-view)
            for view in (gray, normalize_local_contrast(gray))
        )
        return plain + normalized

    def extract_parts_and_grid(
        self, images: Tensor, num_visible: int | None
    ) -> tuple[Tensor, Tensor]:
        """Return the part features and the grid that a MultiStageEmbedder joins."""
        if self.embedder.symmetric:
            grid = self.extract_symmetric_grid(images, num_visible)
            if self.embedder.grid_weight == 1:  # the parts have weight 0
                return grid.new_zeros(grid.shape[0], *self.embedder.shape), grid
            return self.extract_part_features(images, num_visible), grid
        with set_precision(images, self.compute_dtype):
            stage_maps = self.backbone.forward_stages(images, num_visible)
            grid = self.pool_grid(stage_maps, images.shape[0])
        with set_precision(images, torch.float32):
            return self.embedder(stage_maps[-1])[1], grid

    def forward(self, images: Tensor, num_visible: int | None, flip: bool = False) -> Tensor:
        """Return L2-normalized (batch, dimension) test features.

        Args:
            images: Normalized (batch, 3, height, width) images, the visible ones first.
            num_visible: The number of visible images. None means all.
            flip: Whether to average with the features of the horizontally flipped images.
        """
        if isinstance(self.embedder, MultiStageEmbedder):
            with set_precision(images, torch.float32):
                features = [
                    self.embedder.build_multi_stage_feature(
                        *self.extract_parts_and_grid(view, num_visible), num_visible
                    )
                    for view in ([images, images.flip(3)] if flip else [images])
                ]
            return F.normalize(sum(features[1:], features[0]))
        part_features = self.extract_part_features(images, num_visible)
        if flip:
            part_features = part_features + self.extract_part_features(images.flip(3), num_visible)
        return self.embedder.build_test_feature(part_features)

    def to_inference_mode(self) -> VIReIDEncoder:
        """Return a copy of this eval-mode encoder with batch norm fused, for inference only."""
        backbone = self.backbone.fuse_batch_norm()
        return copy.deepcopy(self, {id(self.backbone): backbone})


def build_component(cfg: dict, stage_channels: list[int]) -> nn.Module:
    """Build a head or an embedder, with `stage_channels` if it sets `needs_stage_channels`."""
    needs_channels = 'type' in cfg and getattr(
        MODELS.get(cfg['type']), 'needs_stage_channels', False
    )
    return MODELS.build({**cfg, 'stage_channels': stage_channels} if needs_channels else cfg)


def set_precision(inputs: Tensor, dtype: torch.dtype) -> torch.autocast:
    """Return an autocast context for `dtype` on the device of `inputs`, overriding an outer one."""
    if dtype == torch.float32:
        return torch.autocast(inputs.device.type, enabled=False)
    return torch.autocast(inputs.device.type, dtype)


def concatenate_features(features: list[Tensor]) -> Tensor:
    """Concatenate L2-normalized features into one whose cosine similarity is the mean of theirs."""
    return torch.cat(features, -1) / len(features) ** 0.5
