"""An mmpretrain backbone with one stem per modality."""

import copy
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import torch
from mmcv.cnn import ConvAWS2d, ConvWS2d, fuse_conv_bn
from mmengine.logging import MMLogger
from mmengine.model import BaseModule
from mmpretrain.models import VisionTransformer
from mmpretrain.registry import MODELS
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.module import register_module_forward_pre_hook

from mucg_plugin.checkpoint.pretrained import find_normalization, load_pretrained
from mucg_plugin.models.stage_adapters import ResNetAdapter, select_stage_adapter
from mucg_plugin.models.winograd import WinogradConv2d, enable_winograd
from mucg_plugin.utils.errors import MUCGError, require_known_names

# Receives a stage number and the maps after that stage. Returns None, or intermediate maps to
# append to the batch, one per pair of a visible and an infrared image, and their visible weights.
type StageCallback = Callable[[int, Tensor], tuple[Tensor, Tensor] | None]


class TwoStreamBackbone(BaseModule):
    """Maps (batch, 3, height, width) images to feature maps, through their modality's stem.

    The first `num_visible` images of a batch are visible, and the rest infrared. None means all.

    Args:
        backbone: Any mmpretrain backbone. Its `init_cfg` may name weights for `load_pretrained`.
        separate_stems: Whether infrared images have their own stem, if the backbone can be split.

    Attributes:
        channels: The channel counts after the stem and each stage.
        normalization: The `mean` and `std` that the backbone expects, or None if they are unknown.

    Raises:
        MUCGError: If `init_cfg` or `out_indices` is invalid, or the output is not a feature map.
    """

    def __init__(self, backbone: dict, separate_stems: bool) -> None:
        super().__init__()
        backbone = dict(backbone)
        # `init_weights` loads these itself, because MMEngine only warns about mismatched keys.
        self.pretrained = _pop_pretrained_cfg(backbone)
        self.separate_stems = separate_stems
        self.network = MODELS.build(backbone)
        self.adapter = select_stage_adapter(self.network)
        stem = self.adapter.get_stem(self.network)
        has_infrared_stem = separate_stems and any(p.requires_grad for p in stem.parameters())
        self.infrared_stem = copy.deepcopy(stem) if has_infrared_stem else None
        # A saved ResNet may have any `out_indices`, so ConfigValidationHook checks it for training.
        if not isinstance(self.adapter, ResNetAdapter):
            self.validate_out_indices()
        self.normalization = find_normalization(
            self.adapter.get_weights_module(self.network),
            self.pretrained['checkpoint'] if self.pretrained else '',
        )
        self.channels, self._last_stage_names = self._trace_stages()
        enable_winograd(self.network)

    def validate_out_indices(self) -> None:
        """Raise `MUCGError` if a split backbone's `out_indices` omits the last stage."""
        if not self.adapter.has_stage_out_indices:
            return
        last_index, out_indices = self.stage_count - 1, self.network.out_indices
        if last_index not in out_indices:
            raise MUCGError(
                f'model.backbone.out_indices={out_indices} must include {last_index}, the last '
                'stage. To use an earlier output, build fewer stages.'
            )

    def warn_of_unknown_normalization(self) -> None:
        """Log a warning for a pretrained VisionTransformer, whose files differ in normalization."""
        if self.pretrained and isinstance(self.network, VisionTransformer):
            MMLogger.get_current_instance().warning(
                f'The normalization of {self.pretrained["checkpoint"]} is unknown, and defaults to '
                "ImageNet's. Set model.data_preprocessor.mean and std to those of its training."
            )

    def match_infrared_stem(self, state_dict: dict[str, Tensor], prefix: str) -> None:
        """Reconcile a frozen stem, which both modalities share, with the weights to be loaded.

        A saved infrared stem gets a frozen module of its own. If none is saved, an infrared stem
        gets the saved visible stem's weights, which are added to `state_dict`.
        """
        stem, stem_prefix = self.adapter.get_stem(self.network), f'{prefix}infrared_stem.'
        is_saved = any(key.startswith(stem_prefix) for key in state_dict)
        if is_saved and self.separate_stems and self.infrared_stem is None:
            self.infrared_stem = copy.deepcopy(stem)
        elif not is_saved and self.infrared_stem is not None:
            tensors = self.network.state_dict(keep_vars=True, prefix=f'{prefix}network.')
            key_by_tensor_id = {id(tensor): key for key, tensor in tensors.items()}
            for key, tensor in stem.state_dict(keep_vars=True, prefix=stem_prefix).items():
                if (visible_key := key_by_tensor_id[id(tensor)]) in state_dict:
                    state_dict[key] = state_dict[visible_key]

    def init_weights(self) -> None:
        if self.pretrained:
            weights_module = self.adapter.get_weights_module(self.network)
            load_pretrained(
                weights_module, self.pretrained['checkpoint'], self.pretrained.get('prefix', '')
            )
        else:
            self.network.init_weights()
        if self.infrared_stem is not None:
            self.infrared_stem.load_state_dict(self.adapter.get_stem(self.network).state_dict())

    def train(self, mode: bool = True) -> TwoStreamBackbone:
        super().train(mode)
        if self.infrared_stem is not None:  # follow the backbone's `norm_eval`
            layers = self.infrared_stem.modules(), self.adapter.get_stem(self.network).modules()
            for infrared_layer, visible_layer in zip(*layers, strict=True):
                infrared_layer.training = visible_layer.training
        return self

    def list_early_layers(self) -> list[nn.Module]:
        """Return all modules outside the last stage, which may be containers of its modules."""
        return [layer for name, layer in self.named_modules() if name not in self._last_stage_names]

    def freeze_batch_norm(self) -> None:
        """Put the early layers' batch norm in eval mode, unless it has no statistics yet."""
        for layer in self.list_early_layers():
            mean = layer.running_mean if isinstance(layer, _BatchNorm) else None
            if mean is not None and mean.any():
                layer.eval()

    def _apply(self, *args: Any, **kwargs: Any) -> TwoStreamBackbone:
        super()._apply(*args, **kwargs)
        for layer in self.modules():
            if isinstance(layer, ConvWS2d | ConvAWS2d):  # they cannot view a channels-last weight
                layer.weight.data = layer.weight.data.contiguous()
        return self

    def forward_stem(self, images: Tensor, num_visible: int | None) -> Tensor:
        """Apply to each image the stem of its modality."""
        visible_stem = self.adapter.get_stem(self.network)
        # A shared stem processes both modalities in one call, so that its batch statistics match
        # the running statistics used at test time.
        if self.infrared_stem is None or num_visible is None:
            return visible_stem(images)
        if num_visible == 0:
            return self.infrared_stem(images)
        if num_visible == len(images):
            return visible_stem(images)
        visible, infrared = images[:num_visible], images[num_visible:]
        return torch.cat([visible_stem(visible), self.infrared_stem(infrared)])

    @property
    def stage_count(self) -> int:
        return self.adapter.get_stage_count(self.network)

    def forward_stages(
        self,
        images: Tensor,
        num_visible: int | None,
        last_stage: int | None = None,
        callback: StageCallback | None = None,
    ) -> list[Tensor]:
        """Return the (batch, channels, height, width) maps after the stem and after each stage.

        Args:
            images: Normalized images, the visible ones first.
            num_visible: The number of visible images. None means all.
            last_stage: The stage after which to stop. 0 is the stem, and None the last stage.
            callback: Called after the stem and each stage. The rows that it returns are in the
                maps of that stage and of all later ones.
        """
        return list(self._iterate_stages(images, num_visible, last_stage, callback))

    def forward(self, images: Tensor, num_visible: int | None) -> Tensor:
        for maps in self._iterate_stages(images, num_visible):  # frees the earlier maps
            output = maps
        return output

    def _iterate_stages(
        self,
        images: Tensor,
        num_visible: int | None,
        last_stage: int | None = None,
        callback: StageCallback | None = None,
    ) -> Iterator[Tensor]:
        maps, prefix_tokens = self.forward_stem(images, num_visible), None
        for stage in range(self.stage_count + 1):
            if stage:
                maps, prefix_tokens = self.adapter.run_stage_with_tokens(
                    self.network, stage - 1, maps, prefix_tokens
                )
            if callback is not None and (intermediate := callback(stage, maps)) is not None:
                intermediate_maps, visible_weight = intermediate
                maps = torch.cat([maps, intermediate_maps])
                if prefix_tokens is not None:
                    visible, infrared = prefix_tokens.chunk(2)
                    weight = visible_weight.to(visible.dtype)[:, None, None]
                    prefix_tokens = torch.cat([prefix_tokens, infrared.lerp(visible, weight)])
            yield maps
            if stage == last_stage:
                break

    def fuse_batch_norm(self) -> TwoStreamBackbone:
        """Return a copy with batch norm fused into the convolutions, or `self` if unsupported."""
        if not (self.adapter.can_fuse_batch_norm and all(map(_is_fusable, self.modules()))):
            return self
        return fuse_conv_bn(copy.deepcopy(self)).to(memory_format=torch.channels_last)

    @torch.no_grad()
    def _trace_stages(self) -> tuple[list[int], set[str]]:
        """Return the channel counts after the stem and each stage, and the last stage's modules."""
        self.eval()
        images = torch.zeros(1, 3, *next(_find_fixed_input_sizes(self.network), (224, 224)))
        stages = self._iterate_stages(images, 1)
        channels = [maps.shape[1] for maps in islice(stages, self.stage_count)]
        layers: set[nn.Module] = set()
        with register_module_forward_pre_hook(lambda layer, _: layers.update(layer.modules())):
            channels.append(next(stages).shape[1])
        self.train()
        return channels, {name for name, layer in self.named_modules() if layer in layers}


def find_early_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """Return by name the parameters before the last stage, of each backbone of `model`."""
    parameters = {
        parameter
        for backbone in model.modules()
        if isinstance(backbone, TwoStreamBackbone)
        for layer in backbone.list_early_layers()
        for parameter in layer.parameters(recurse=False)
    }
    return {name: value for name, value in model.named_parameters() if value in parameters}


def match_infrared_stems(model: nn.Module, state_dict: dict[str, Tensor]) -> None:
    """Call `match_infrared_stem` on each backbone of `model`, before it loads `state_dict`."""
    for name, module in list(model.named_modules()):
        if isinstance(module, TwoStreamBackbone):
            module.match_infrared_stem(state_dict, f'{name}.')


def _pop_pretrained_cfg(backbone: dict) -> dict | None:
    """Validate the backbone's `init_cfg`, and remove and return it if its type is Pretrained."""
    key, init_cfg = 'model.backbone.init_cfg', backbone.get('init_cfg')
    if init_cfg is None:
        return None
    initializers = init_cfg if isinstance(init_cfg, list) else [init_cfg]
    if not all(isinstance(cfg, dict) and 'type' in cfg for cfg in initializers):
        raise MUCGError(
            f'{key}={init_cfg!r} has no type. To load {key}.checkpoint, add {key}.type=Pretrained.'
        )
    if all(cfg['type'] != 'Pretrained' for cfg in initializers):
        return None
    if isinstance(init_cfg, list):
        raise MUCGError(f'{key}={init_cfg} must be one dict to use Pretrained.')
    require_known_names(key, init_cfg, ('type', 'checkpoint', 'prefix', 'map_location'))
    if not isinstance(checkpoint := init_cfg.get('checkpoint'), str):
        raise MUCGError(f'{key}.checkpoint must be a path or hf://owner/model, not {checkpoint!r}.')
    return backbone.pop('init_cfg')


def _is_fusable(layer: nn.Module) -> bool:
    """Return False for a convolution or batch norm that `fuse_conv_bn` would fuse incorrectly."""
    if isinstance(layer, nn.Conv2d):  # ConvWS, for example, standardizes its weight in each call
        return type(layer) in (nn.Conv2d, WinogradConv2d)
    if isinstance(layer, _BatchNorm):
        is_standard = type(layer).forward in (nn.BatchNorm2d.forward, nn.SyncBatchNorm.forward)
        return is_standard and layer.affine and layer.track_running_stats
    return True


def _find_fixed_input_sizes(network: nn.Module) -> Iterator[tuple[int, int]]:
    """Yield each submodule's `img_size`: a transformer may accept no other input size."""
    for module in network.modules():
        accepts_any_size = getattr(module, 'dynamic_img_pad', False) and not module.strict_img_size
        if isinstance(size := getattr(module, 'img_size', None), tuple) and not accepts_any_size:
            yield size
