"""Fits the closed-form layers of a MultiStageEmbedder to training images."""

from typing import NamedTuple

import torch
from mmengine.dist import broadcast
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS
from torch import Tensor

from mucg_plugin.hooks.image_embedding import ImageFeatures, embed_images
from mucg_plugin.hooks.utils import (
    get_batch_sampler,
    get_model,
    get_pseudo_label_states,
    get_train_dataset,
)
from mucg_plugin.labeling.sampling import select_calibration_images
from mucg_plugin.models.grid import CELL_COUNT
from mucg_plugin.models.multi_stage_embedder import MultiStageEmbedder
from mucg_plugin.models.reid import VIReIDModel


class _Sample(NamedTuple):
    """The result of `select_calibration_images`, and that of `extract_parts_and_grid` for it."""

    indices: Tensor
    labels: list[Tensor]
    parts: Tensor
    grids: Tensor


@HOOKS.register_module()
class CalibrationHook(Hook):
    """Fits a MultiStageEmbedder after each epoch. It skips any other embedder.

    Args:
        initial_fit: Whether to fit before the first epoch too, which a loss on the grid needs.
    """

    priority = 'BELOW_NORMAL'  # after labeling and buffer averaging, and before checkpointing

    def __init__(self, initial_fit: bool = True) -> None:
        self.initial_fit = initial_fit
        self._features: dict[VIReIDModel, ImageFeatures] = {}

    def before_train_epoch(self, runner: Runner) -> None:
        if runner.epoch == 0 and self.initial_fit:
            self._calibrate(runner, cache_features=False)
        self._features.clear()  # the epoch's steps invalidate them

    def after_train_epoch(self, runner: Runner) -> None:
        self._calibrate(runner, cache_features=True)

    @torch.no_grad()
    def _calibrate(self, runner: Runner, cache_features: bool) -> None:
        for index, network in enumerate(get_model(runner).networks):
            if not isinstance(embedder := network.encoder.embedder, MultiStageEmbedder):
                continue
            sample = _embed_sample(runner, network.eval())
            network.train()
            if runner.rank == 0:
                _fit_embedder(embedder, sample)
            for buffer in embedder.buffers():
                broadcast(buffer)
            if cache_features:
                self._features[network] = _compute_features(embedder, sample)
            for hook in runner.hooks:
                if isinstance(hook, EMAHook):  # it copies buffers only after a step
                    averaged = hook.ema_model.module.networks[index].encoder.embedder
                    averaged.load_state_dict(dict(embedder.named_buffers()), strict=False)

    def get_sample_features(self, runner: Runner, network: VIReIDModel) -> ImageFeatures | None:
        """Return the test features of the images of the last fit, for an eval-mode `network`.

        After a resume they are computed again in the same batches, which gives the same bits.
        """
        if not isinstance(embedder := network.encoder.embedder, MultiStageEmbedder):
            return None
        features = self._features.get(network)
        return features or _compute_features(embedder, _embed_sample(runner, network))


def _embed_sample(runner: Runner, network: VIReIDModel) -> _Sample:
    state = get_pseudo_label_states(runner)[list(get_model(runner).networks).index(network)]
    infrared_labels = state.labels[:0] if get_batch_sampler(runner).visible_only else state.labels
    indices, labels = select_calibration_images(
        get_train_dataset(runner).visible_labels, infrared_labels, runner.seed
    )
    encoder = network.get_inference_encoder()

    def embed(images: Tensor, num_visible: int) -> Tensor:
        parts, grid = encoder.extract_parts_and_grid(images, num_visible)
        return torch.cat([parts.flatten(1), grid.flatten(1)], 1)

    features, part_shape = embed_images(runner, indices, embed), torch.Size(encoder.embedder.shape)
    parts, grids = features.tensor_split([part_shape.numel()], 1)
    labels = [values.to(features.device) for values in labels]
    return _Sample(
        indices, labels, parts.unflatten(1, part_shape), grids.unflatten(1, (CELL_COUNT, -1))
    )


def _fit_embedder(embedder: MultiStageEmbedder, sample: _Sample) -> None:
    if len(sample.labels[1]):
        embedder.fit_grid(sample.grids.split([*map(len, sample.labels)]), sample.labels)
    else:  # without infrared images, both modalities get the visible fit
        embedder.fit_grid([sample.grids] * 2, [sample.labels[0]] * 2)
    embedder.fit_parts(sample.parts.flatten(0, 1))


def _compute_features(embedder: MultiStageEmbedder, sample: _Sample) -> ImageFeatures:
    features = embedder.build_multi_stage_feature(sample.parts, sample.grids, len(sample.labels[0]))
    return ImageFeatures(sample.indices, features)
