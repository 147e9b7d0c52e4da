"""The pass over the infrared images that provides the input of all labeling hooks."""

import copy
from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS
from torch import Tensor, nn
from torch.nn import functional as F

from mucg_plugin.hooks.image_embedding import embed_images
from mucg_plugin.hooks.labeling_hook import LabelingHook, LabelingPriority
from mucg_plugin.hooks.utils import (
    find_hook,
    get_batch_sampler,
    get_model,
    get_pseudo_label_states,
    get_train_dataset,
)
from mucg_plugin.models.reid import VIReIDModel
from mucg_plugin.structures.pseudo_labels import NO_LABEL, InfraredPredictions, PseudoLabels


@HOOKS.register_module()
class InfraredInferenceHook(Hook):
    """Before an epoch, embeds each infrared image once, without augmentation.

    Args:
        begin: The first epoch, counted from 0, that gets new labels.
        enable: False disables the pass, and with it all labeling.
        batch_statistics: Normalize each shuffled infrared batch with its own statistics, as OTLA's
            train-mode pass does, instead of the running statistics of both modalities.
    """

    priority = LabelingPriority.INFERENCE

    def __init__(self, begin: int = 1, enable: bool = True, batch_statistics: bool = False) -> None:
        self.begin = begin
        self.enable = enable
        self.batch_statistics = batch_statistics

    def before_train(self, runner: Runner) -> None:
        for state in get_pseudo_label_states(runner):
            # In supervised training, unannotated images must not keep their random initial labels.
            if not self.enable and state.is_annotated.any():
                state.set_labels(torch.tensor(NO_LABEL))

    def before_train_epoch(self, runner: Runner) -> None:
        if self.enable and runner.epoch >= self.begin:
            self.predict_infrared(runner)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        for state in get_pseudo_label_states(runner):
            state.predictions = None  # frees their memory

    @torch.no_grad()
    def predict_infrared(self, runner: Runner) -> None:
        """Set `predictions` in each pseudo-label state of rank 0. Every rank must call it."""
        model = get_model(runner).eval()
        for network, state in zip(model.networks, get_pseudo_label_states(runner), strict=True):
            features, class_weights = self.embed_infrared(runner, network)
            if runner.rank == 0:
                logits = self.adjust_logits(features @ class_weights.T, state)
                state.predictions = InfraredPredictions(F.normalize(features, out=features), logits)
        model.train()

    def embed_infrared(self, runner: Runner, network: VIReIDModel) -> tuple[Tensor, Tensor]:
        """Return (images, channels) features, and the (classes, channels) weights to score them."""
        dataset = get_train_dataset(runner)
        indices = torch.arange(len(dataset.visible_records), len(dataset))
        if self.batch_statistics:
            encoder = _copy_with_batch_statistics(network.encoder)
            batches = _shuffle_batches(runner, indices)
        else:
            encoder, batches = network.get_inference_encoder(), None
        features = embed_images(
            runner, indices, lambda *batch: encoder.extract_part_features(*batch)[:, 0], batches
        )
        return features, network.classifier[0]

    def adjust_logits(self, logits: Tensor, state: PseudoLabels) -> Tensor:
        """Return the logits that the labeling hooks receive."""
        return logits


def _shuffle_batches(runner: Runner, indices: Tensor) -> list[list[int]]:
    """Return this rank's batches, each with at least the size of one modality in training."""
    # File order groups identities.
    shuffled = np.random.default_rng([runner.seed, runner.epoch]).permutation(indices.numpy())
    batch_count = max(1, len(shuffled) // (get_batch_sampler(runner).batch_size // 2))
    batches = np.array_split(shuffled, batch_count)
    return [batch.tolist() for batch in batches[runner.rank :: runner.world_size]]


def _copy_with_batch_statistics(encoder: nn.Module) -> Any:
    """Return a copy whose batch norm layers are in train mode, so the original's state is kept."""
    encoder = revert_sync_batchnorm(copy.deepcopy(encoder))  # ranks have unequal batch counts
    for module in encoder.modules():
        module.training = isinstance(module, nn.modules.batchnorm._BatchNorm)
    return encoder


def update_pseudo_labels(runner: Runner) -> None:
    """Run the infrared pass and all labeling hooks once, outside of training."""
    find_hook(runner, InfraredInferenceHook).predict_infrared(runner)
    for hook in runner.hooks:
        if isinstance(hook, LabelingHook):
            hook.before_train_epoch(runner)
