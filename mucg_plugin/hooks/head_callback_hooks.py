"""Calls the optional `init_state` and `before_train_epoch` methods of the heads."""

from functools import partial
from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS
from torch import Tensor
from torch.nn import functional as F

from mucg_plugin.hooks.image_embedding import embed_images
from mucg_plugin.hooks.utils import (
    get_model,
    get_pseudo_label_states,
    get_train_dataset,
    is_resuming,
    is_training,
)
from mucg_plugin.models.heads import EpochInputs, TrainingSetInfo
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.seeding import seed_everything


@HOOKS.register_module()
class HeadStateHook(Hook):
    """Calls `init_state`, so that a head's buffers exist before a checkpoint is loaded.

    Fine-tuning keeps their initial values, because the saved ones describe another training set.
    """

    priority = 'HIGHEST'  # before CheckpointLoadingHook validates the shapes

    def __init__(self) -> None:
        self._state_keys: list[str] = []

    @torch.no_grad()
    def before_run(self, runner: Runner) -> None:
        if not is_training(runner):
            return
        model, dataset = get_model(runner), get_train_dataset(runner)
        previous_keys = set(model.state_dict())
        for network in model.networks:
            device = network.classifier.device
            for name, head in _find_heads(network, 'init_state').items():
                parameters = set(head.parameters())
                info = TrainingSetInfo(
                    class_count=len(dataset.identities),
                    camera_count=max(dataset.camera_indices) + 1,
                    channels=network.classifier.shape[2],
                    cameras=torch.tensor(dataset.camera_indices, device=device),
                    modalities=torch.tensor(
                        [int(record.is_infrared) for record in dataset.records], device=device
                    ),
                )
                head.init_state(info)
                if set(head.parameters()) != parameters:
                    raise MUCGError(
                        f'model.heads.{name}: init_state created a parameter, which the optimizer '
                        'would not train. Create parameters in __init__.'
                    )
                head.to(device)
        self._state_keys = [key for key in model.state_dict() if key not in previous_keys]

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if not is_resuming(runner):
            current = get_model(runner).state_dict()
            checkpoint.get('state_dict', {}).update({key: current[key] for key in self._state_keys})


@HOOKS.register_module()
class HeadEpochHook(Hook):
    """Calls `before_train_epoch` on every rank, without gradients and with equal random states."""

    priority = 'NORMAL'  # after the labeling hooks

    @torch.no_grad()
    def before_train_epoch(self, runner: Runner) -> None:
        dataset = get_train_dataset(runner)
        # Each of two co-teaching networks trains on the labels of the other.
        states = reversed(get_pseudo_label_states(runner))
        for network, state in zip(get_model(runner).networks, states, strict=True):
            device = network.classifier.device
            for head in _find_heads(network, 'before_train_epoch').values():
                visible_confidence = torch.ones(len(dataset.visible_labels))
                inputs = EpochInputs(
                    epoch=runner.epoch,
                    labels=torch.cat([dataset.visible_labels, state.labels]).to(device),
                    confidence=torch.cat([visible_confidence, state.confidence]).to(device),
                    extract_features=partial(_extract_features, runner, network),
                )
                _seed_callback(runner)
                head.before_train_epoch(inputs)


def _find_heads(network: Any, method_name: str) -> dict[str, Any]:
    return {name: head for name, head in network.heads.items() if hasattr(head, method_name)}


def _seed_callback(runner: Runner) -> None:
    seed = int(np.random.SeedSequence([runner.seed, runner.epoch]).generate_state(2)[1])
    seed_everything(seed)
    torch.cuda.manual_seed(seed)


def _extract_features(runner: Runner, network: Any) -> Tensor:
    encoder = network.eval().get_inference_encoder()
    features = embed_images(
        runner,
        torch.arange(len(get_train_dataset(runner))),
        lambda *batch: F.normalize(encoder.extract_part_features(*batch)[:, 0]),
    )
    network.train()
    return features
