"""Stage-by-stage execution of mmpretrain backbones, for per-modality stems and DIMG.

Between stages, features are always (batch, channels, height, width). The class and register tokens
of a vision transformer are passed beside them, as (batch, tokens, channels) prefix tokens.
"""

from typing import Any

import torch
from mmpretrain.models import (
    ConvNeXt,
    RegNet,
    ResNet,
    SwinTransformer,
    TIMMBackbone,
    VisionTransformer,
)
from mmpretrain.models.utils import resize_pos_embed
from torch import Tensor, nn

from mucg_plugin.utils.errors import MUCGError

_VIT_STAGE_COUNT = 4


class StageAdapter:
    """Runs any backbone as one stage without a stem. Each subclass splits one backbone family."""

    # Whether each batch norm directly follows the convolution registered before it.
    can_fuse_batch_norm = False
    # Whether the backbone's `out_indices` are indices of this adapter's stages.
    has_stage_out_indices = False

    def get_stem(self, network: Any) -> nn.Module:
        """Return the layers before the first stage. They share the network's parameters."""
        return nn.Identity()

    def get_stage_count(self, network: Any) -> int:
        return 1

    def run_stage(self, network: Any, stage: int, maps: Tensor) -> Tensor:
        """Run the zero-based `stage`. Raise MUCGError if its output is not a feature map."""
        output = network(maps)[-1]
        if output.ndim != 4:
            raise MUCGError(
                f'{type(network).__name__} must output a 4-dimensional feature map, but has '
                f"ndim={output.ndim}. For a vision transformer, set out_type='featmap'."
            )
        return output

    def run_stage_with_tokens(
        self, network: Any, stage: int, maps: Tensor, prefix_tokens: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Run the zero-based `stage`, and return its feature maps and its prefix tokens, if any."""
        return self.run_stage(network, stage, maps), None

    def get_weights_module(self, network: Any) -> nn.Module:
        """Return the module whose parameter names pretrained files use."""
        return network


class ResNetAdapter(StageAdapter):
    """Splits ResNet, its variants and RegNet."""

    can_fuse_batch_norm = True
    has_stage_out_indices = True

    def get_stem(self, network: Any) -> nn.Module:
        layers = [network.stem] if network.deep_stem else [network.conv1, network.norm1]
        # ReLU and max pooling commute, and after pooling ReLU has a quarter of the work.
        pooling = [network.maxpool] if hasattr(network, 'maxpool') else []  # RegNet has none
        return nn.Sequential(*layers, *pooling, nn.ReLU())

    def get_stage_count(self, network: Any) -> int:
        return len(network.res_layers)

    def run_stage(self, network: Any, stage: int, maps: Tensor) -> Tensor:
        return getattr(network, network.res_layers[stage])(maps)


class ConvNeXtAdapter(StageAdapter):
    """Splits ConvNeXt."""

    has_stage_out_indices = True

    def get_stem(self, network: Any) -> nn.Module:
        return network.downsample_layers[0]

    def get_stage_count(self, network: Any) -> int:
        return len(network.stages)

    def run_stage(self, network: Any, stage: int, maps: Tensor) -> Tensor:
        maps = network.stages[stage](network.downsample_layers[stage](maps) if stage else maps)
        is_last_stage = stage == len(network.stages) - 1
        return getattr(network, f'norm{stage}')(maps) if is_last_stage else maps


class SwinAdapter(StageAdapter):
    """Splits Swin Transformer."""

    has_stage_out_indices = True

    def get_stem(self, network: Any) -> nn.Module:
        return _PatchEmbeddingStem(network.patch_embed)

    def get_stage_count(self, network: Any) -> int:
        return len(network.stages)

    def run_stage(self, network: Any, stage: int, maps: Tensor) -> Tensor:
        tokens = _convert_map_to_tokens(maps)
        tokens = tokens if stage else network.drop_after_pos(tokens)
        tokens, shape = network.stages[stage](tokens, tuple(maps.shape[2:]), do_downsample=True)
        is_last_stage = stage == len(network.stages) - 1
        return _convert_tokens_to_map(
            getattr(network, f'norm{stage}')(tokens) if is_last_stage else tokens, shape
        )


class ViTAdapter(StageAdapter):
    """Splits VisionTransformer: the stem is the patch embedding, and a stage 1/4 of the blocks."""

    def get_stem(self, network: Any) -> nn.Module:
        return _PatchEmbeddingStem(network.patch_embed)

    def get_stage_count(self, network: Any) -> int:
        return _VIT_STAGE_COUNT

    def run_stage_with_tokens(
        self, network: Any, stage: int, maps: Tensor, prefix_tokens: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        if prefix_tokens is None:
            tokens = self._embed_positions(network, maps)
        else:
            tokens = torch.cat([prefix_tokens, _convert_map_to_tokens(maps)], 1)
        blocks = self._list_blocks(network)
        start, stop = (n * len(blocks) // _VIT_STAGE_COUNT for n in (stage, stage + 1))
        for block in blocks[start:stop]:
            tokens = block(tokens)
        if stage == _VIT_STAGE_COUNT - 1:
            tokens = self._normalize_output(network, tokens)
        height, width = maps.shape[2:]
        prefix_tokens, tokens = tokens.split([tokens.shape[1] - height * width, height * width], 1)
        return _convert_tokens_to_map(tokens, (height, width)), prefix_tokens

    def _embed_positions(self, network: Any, maps: Tensor) -> Tensor:
        """Return the input of the first block: prefix and patch tokens, with their positions."""
        tokens = _convert_map_to_tokens(maps)
        if network.cls_token is not None:
            tokens = torch.cat([network.cls_token.expand(maps.shape[0], -1, -1), tokens], 1)
        positions = resize_pos_embed(
            network.pos_embed,
            network.patch_resolution,
            tuple(maps.shape[2:]),
            network.interpolate_mode,
            network.num_extra_tokens,
        )
        return network.pre_norm(network.drop_after_pos(tokens + positions))

    def _list_blocks(self, network: Any) -> list[nn.Module]:
        return list(network.layers)

    def _normalize_output(self, network: Any, tokens: Tensor) -> Tensor:
        return network.ln1(tokens) if network.final_norm else tokens


class TimmAdapter(StageAdapter):
    """Runs a timm model as one stage, and converts its output to a feature map."""

    def run_stage(self, network: Any, stage: int, maps: Tensor) -> Tensor:
        model, output = network.timm_model, network(maps)[-1]
        if output.ndim == 3:  # prefix tokens, then patch tokens
            grid_height, grid_width = (
                n // size
                for n, size in zip(maps.shape[2:], model.patch_embed.patch_size, strict=True)
            )
            return _convert_tokens_to_map(
                output[:, -grid_height * grid_width :], (grid_height, grid_width)
            )
        return output.permute(0, 3, 1, 2) if getattr(model, 'output_fmt', '') == 'NHWC' else output

    def get_weights_module(self, network: Any) -> nn.Module:
        return network.timm_model


class TimmConvNeXtAdapter(TimmAdapter):
    """Splits timm's ConvNeXt."""

    def get_stem(self, network: Any) -> nn.Module:
        return network.timm_model.stem

    def get_stage_count(self, network: Any) -> int:
        return len(network.timm_model.stages)

    def run_stage(self, network: Any, stage: int, maps: Tensor) -> Tensor:
        model = network.timm_model
        maps = model.stages[stage](maps)
        # TIMMBackbone removes the head's pooling and classifier, but not its norm.
        return model.forward_head(model.norm_pre(maps)) if stage == len(model.stages) - 1 else maps


class TimmSwinAdapter(TimmAdapter):
    """Splits timm's Swin Transformer, versions 1 and 2."""

    def get_stem(self, network: Any) -> nn.Module:
        return _TimmPatchEmbeddingStem(network.timm_model.patch_embed)

    def get_stage_count(self, network: Any) -> int:
        return len(network.timm_model.layers)

    def run_stage(self, network: Any, stage: int, maps: Tensor) -> Tensor:
        model = network.timm_model
        output = model.layers[stage](maps.permute(0, 2, 3, 1))
        if stage == len(model.layers) - 1:
            output = model.forward_head(model.norm(output))
        return output.permute(0, 3, 1, 2)


class TimmViTAdapter(ViTAdapter, TimmAdapter):
    """Splits timm's VisionTransformer, which includes DeiT, DINOv2 and CLIP.

    The maps equal those of timm's `forward_intermediates`, which cannot continue from a block.
    """

    def get_stem(self, network: Any) -> nn.Module:
        return _TimmPatchEmbeddingStem(network.timm_model.patch_embed)

    def _embed_positions(self, network: Any, maps: Tensor) -> Tensor:
        model = network.timm_model
        patches = (
            maps.permute(0, 2, 3, 1) if model.dynamic_img_size else _convert_map_to_tokens(maps)
        )
        return model.norm_pre(model._pos_embed(patches))

    def _list_blocks(self, network: Any) -> list[nn.Module]:
        return list(network.timm_model.blocks)

    def _normalize_output(self, network: Any, tokens: Tensor) -> Tensor:
        model = network.timm_model
        return model.head_drop(model.fc_norm(model.norm(tokens)))


def select_stage_adapter(network: Any) -> StageAdapter:
    """Return the adapter for the network's family, or the single-stage StageAdapter."""
    # A subclass that overrides `forward` cannot be split safely, so it runs as one stage.
    adapters = {
        ResNet.forward: ResNetAdapter,
        RegNet.forward: ResNetAdapter,
        ConvNeXt.forward: ConvNeXtAdapter,
        SwinTransformer.forward: SwinAdapter,
        VisionTransformer.forward: ViTAdapter,
    }
    if type(network).forward is TIMMBackbone.forward:
        return _select_timm_adapter(network.timm_model)
    adapter = adapters.get(type(network).forward, StageAdapter)()
    has_other_output = isinstance(adapter, ViTAdapter) and (
        network.out_type != 'featmap' or network.num_layers - 1 not in network.out_indices
    )
    if has_other_output or getattr(network, 'use_abs_pos_embed', False):
        return StageAdapter()
    return adapter


def _select_timm_adapter(model: Any) -> StageAdapter:
    # By name, because timm is optional.
    adapters = {
        'timm.models.convnext': TimmConvNeXtAdapter,
        'timm.models.swin_transformer': TimmSwinAdapter,
        'timm.models.swin_transformer_v2': TimmSwinAdapter,
        'timm.models.vision_transformer': TimmViTAdapter,
    }
    if getattr(getattr(model, 'patch_drop', None), 'prob', 0):
        raise MUCGError(
            f'model.backbone.patch_drop_rate={model.patch_drop.prob} must be 0: a feature map '
            'needs all patches.'
        )
    module_name = model.forward_features.__module__ if hasattr(model, 'forward_features') else ''
    return adapters.get(module_name, TimmAdapter)()


class _PatchEmbeddingStem(nn.Module):
    def __init__(self, patch_embed: nn.Module) -> None:
        super().__init__()
        self.patch_embed = patch_embed

    def forward(self, images: Tensor) -> Tensor:
        return _convert_tokens_to_map(*self.patch_embed(images))


class _TimmPatchEmbeddingStem(_PatchEmbeddingStem):
    def forward(self, images: Tensor) -> Tensor:
        patch_embed: Any = self.patch_embed
        image_size = tuple(images.shape[2:])
        try:
            patches = patch_embed(images)
        except AssertionError as error:
            raise MUCGError(
                f'The backbone with img_size={patch_embed.img_size} does not accept '
                f'image_size={image_size}: {error}'
            ) from error
        if patches.ndim == 4:
            return patches.permute(0, 3, 1, 2)
        return _convert_tokens_to_map(patches, patch_embed.dynamic_feat_size(image_size))


def _convert_map_to_tokens(maps: Tensor) -> Tensor:
    return maps.flatten(2).transpose(1, 2)


def _convert_tokens_to_map(tokens: Tensor, shape: Any) -> Tensor:
    return tokens.unflatten(1, tuple(shape)).permute(0, 3, 1, 2)
