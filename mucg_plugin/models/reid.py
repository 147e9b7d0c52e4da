"""The training model of the paper's Figure 2."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from mmengine.model import BaseModel
from mmengine.optim import OptimWrapper
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mucg_plugin.engine.train_step import GuardedTrainStep
from mucg_plugin.models.compilation import CompiledFunction, select_compile_options
from mucg_plugin.models.embedder import compute_channels_last_mean
from mucg_plugin.models.encoder import VIReIDEncoder, build_component, set_precision
from mucg_plugin.models.heads import HeadInputs
from mucg_plugin.models.multi_stage_embedder import MultiStageEmbedder
from mucg_plugin.structures.batch_info import BatchInfo
from mucg_plugin.utils.errors import MUCGError


@MODELS.register_module()
class VIReIDModel(BaseModel):
    """An encoder, a classifier for each of its parts, and heads that each add named losses.

    Args:
        backbone: Any mmpretrain backbone.
        embedder: Pools the last feature map into part features.
        heads: Named loss heads. None removes an inherited one.
        neck: Appends intermediate features to the batch after one stage, in training only.
        separate_stems: Whether infrared images have their own stem.
        freeze_norm: Whether batch norm before the backbone's last stage trains with fixed
            statistics: the pretrained ones, or else those of the first epoch.
        precision: The backbone's dtype: 'bfloat16', 'float16', 'float32', or 'auto' for the
            fastest that the device supports natively.
        test_flip: Whether to average each test feature with that of the flipped image. Results
            list this under `test_time_extras`.
        compile_stages: Whether to compile the training pass and replay it as a CUDA graph: True,
            False, or a dict of `torch.compile` arguments. A head is compiled only if its own
            class sets `supports_compile = True`.
        num_classes: The number of training identities. It is set from the dataset.
        data_preprocessor: Defaults to a VIReIDDataPreprocessor without augmentation.

    Raises:
        MUCGError: If `precision` or `compile_stages` has an unsupported value.
    """

    progress: Tensor

    def __init__(
        self,
        backbone: dict,
        embedder: dict,
        heads: Mapping[str, dict | None],
        neck: dict | None = None,
        separate_stems: bool = True,
        precision: str = 'auto',
        test_flip: bool = False,
        compile_stages: bool | dict | None = False,
        num_classes: int = 1,
        data_preprocessor: dict | None = None,
        freeze_norm: bool = False,
    ) -> None:
        super().__init__(MODELS.build(data_preprocessor or {'type': 'VIReIDDataPreprocessor'}))
        if not isinstance(compile_stages, bool | dict | None):
            raise MUCGError(f'compile_stages={compile_stages!r} must be True, False or a dict.')
        self.encoder = VIReIDEncoder(backbone, embedder, separate_stems, precision)
        self.data_preprocessor.set_default_normalization(self.encoder.backbone.normalization)
        stage_channels = self.encoder.backbone.channels
        self.neck = MODELS.build({**neck, 'stage_channels': stage_channels}) if neck else None
        part_count, channels = self.encoder.embedder.shape
        self.classifier = nn.Parameter(torch.empty(part_count, 0, channels))
        self.set_num_classes(num_classes)
        self.heads: Any = nn.ModuleDict(
            {name: build_component(cfg, stage_channels) for name, cfg in heads.items() if cfg}
        )
        self.freeze_norm = freeze_norm
        self.test_flip = test_flip
        self.compile_stages = compile_stages
        self.guarded_step = GuardedTrainStep()
        self._compiled_pass: Callable | None = None
        # The fraction of training done. As a tensor, it changes without recompilation.
        self.register_buffer('progress', torch.zeros(()), persistent=False)
        self._inference_cache: list[VIReIDEncoder] = []  # a list is not in the state dict

    @property
    def networks(self) -> list[VIReIDModel]:
        """The networks that each keep their own pseudo-labels."""
        return [self]

    @property
    def is_compiled(self) -> bool:
        return self._compiled_pass is not None

    def set_num_classes(self, num_classes: int) -> None:
        """Replace the classifier with a randomly initialized one of `num_classes` classes.

        The parameter is a new object: autograd would keep reducing the gradient of a resized one
        to its previous shape.
        """
        part_count, _, channels = self.classifier.shape
        weights = 0.001 * torch.randn(part_count, num_classes, channels)
        self.classifier = nn.Parameter(weights.to(self.classifier))

    def configure_compilation(self, accumulates_gradients: bool = False) -> None:
        """Apply `compile_stages` on the current device."""
        options = select_compile_options(
            self.compile_stages, self.classifier.device, accumulates_gradients
        )
        function = type(self)._run_training_pass
        self._compiled_pass = None if options is None else CompiledFunction(function, options)

    def forward(
        self, inputs: Tensor, data_samples: BatchInfo | None = None, mode: str = 'tensor'
    ) -> Any:
        """Run the model on normalized (batch, 3, height, width) `inputs`.

        Args:
            inputs: The images, with the visible ones first.
            data_samples: The batch's labels and modalities. If None, all images are visible.
            mode: 'tensor' returns (batch, dimension) test features, 'predict' one dict with a
                `feature` per image, and 'loss' the result of `loss`.

        Raises:
            ValueError: If `mode` is unknown, or is 'loss' without `data_samples`.
        """
        num_visible = data_samples.num_visible if data_samples else len(inputs)
        if mode == 'tensor':
            return self.encoder(inputs, num_visible)
        if mode == 'predict':
            features = self.get_inference_encoder()(inputs, num_visible, self.test_flip)
            test_time_options = ['flip'] if self.test_flip else []
            return [{'feature': feature, 'extras': test_time_options} for feature in features]
        if mode == 'loss' and data_samples:
            return self.loss(inputs, data_samples)
        raise ValueError(f'mode={mode!r} must be tensor, predict, or loss with data_samples.')

    def extract_feat(self, inputs: Tensor) -> Tensor:
        """Return the test features of visible images. mmpretrain's tools call this name."""
        return self.encoder(inputs, None)

    def loss(self, images: Tensor, info: BatchInfo) -> dict[str, Tensor]:
        """Return the named losses of all heads, and other values to log."""
        heads = list(self.heads.values())
        # A subclass of a compilable head may add Python state, so the flag is not inherited.
        compilable = [head for head in heads if vars(type(head)).get('supports_compile')]
        run_pass = self._compiled_pass or type(self)._run_training_pass
        with set_precision(images, torch.float32):
            inputs, outputs = run_pass(self, images, info, compilable, self.encoder.compute_dtype)
            if eager_heads := [head for head in heads if head not in compilable]:
                # The next replay of a CUDA graph overwrites its outputs, which a head may keep.
                _add_head_losses(eager_heads, inputs.clone(), outputs)
        return outputs

    def _run_training_pass(
        self, images: Tensor, info: BatchInfo, heads: list[nn.Module], dtype: torch.dtype
    ) -> tuple[HeadInputs, dict[str, Tensor]]:
        backbone, batch_size, num_visible = self.encoder.backbone, len(images), info.num_visible
        outputs, stage_means = {}, []

        def process_stage(stage: int, maps: Tensor) -> tuple[Tensor, Tensor] | None:
            # The mean precedes the neck: their order determines the rounding of the gradient sum.
            stage_means.append(compute_channels_last_mean(maps, (1, 2))[:batch_size].float())
            if not (self.neck and stage == self.neck.after_stage and num_visible < batch_size):
                return None
            intermediate_maps, weight = self.neck(
                *maps.split([num_visible, batch_size - num_visible])
            )
            outputs['dimg_visible_weight'] = weight.detach().mean()
            return intermediate_maps, weight

        with set_precision(images, dtype):
            stage_maps = backbone.forward_stages(images, num_visible, callback=process_stage)
        maps, embedder, grid = stage_maps[-1], self.encoder.embedder, None
        pooled, embedded = embedder(maps)
        if isinstance(embedder, MultiStageEmbedder):
            grid = self.encoder.pool_grid(stage_maps, batch_size)
            grid = embedder.project_training_grid(grid, num_visible)
        # An intermediate feature has the metadata of its infrared source.
        sources = slice(num_visible, num_visible + len(maps) - batch_size)
        info = info.map_tensors(lambda values: torch.cat([values, values[sources]]))
        inputs = HeadInputs(
            pooled=pooled,
            embedded=embedded,
            logits=torch.einsum('bpc,pkc->bpk', embedded, self.classifier),
            labels=info.labels,
            confidence=info.confidence,
            indices=info.indices,
            cameras=info.cameras,
            num_visible=num_visible,
            num_infrared=batch_size - num_visible,
            stage_means=stage_means,
            grid=grid,
            progress=self.progress,
        )
        _add_head_losses(heads, inputs, outputs)
        return inputs, outputs

    def train_step(self, data: dict, optim_wrapper: OptimWrapper) -> dict[str, float]:
        return self.guarded_step(self, self, data, optim_wrapper)

    def get_inference_encoder(self) -> VIReIDEncoder:
        """Return the encoder with batch norm fused, cached until `eval()`, `train()` or loading."""
        if not self._inference_cache:
            self._inference_cache.append(self.encoder.to_inference_mode())
        return self._inference_cache[0]

    def train(self, mode: bool = True) -> VIReIDModel:
        self._inference_cache.clear()
        super().train(mode)
        if mode and self.freeze_norm:
            self.encoder.backbone.freeze_batch_norm()
        return self

    def _load_from_state_dict(
        self, state_dict: dict, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        self._inference_cache.clear()
        saved_classifier = state_dict.get(f'{prefix}classifier')
        if saved_classifier is not None and saved_classifier.shape != self.classifier.shape:
            self.set_num_classes(saved_classifier.shape[1])
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _add_head_losses(heads: list[Any], inputs: HeadInputs, outputs: dict[str, Tensor]) -> None:
    for head in heads:
        for name, value in head.loss(inputs).items():
            outputs[name] = outputs.get(name, 0) + value
