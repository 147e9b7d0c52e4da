"""A cluster memory bank with a camera-aware term."""

import torch
from mmpretrain.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mucg_plugin.models.heads import EpochInputs, HeadInputs, TrainingSetInfo


@MODELS.register_module()
class ClusterMemoryHead(nn.Module):
    """Contrasts each feature with centroids of a memory that holds one feature per image."""

    def __init__(self, momentum: float = 0.2, temperature: float = 0.05) -> None:
        super().__init__()
        self.momentum, self.temperature = momentum, temperature

    def init_state(self, info: TrainingSetInfo) -> None:
        self.info = info
        self.register_buffer('memory', torch.zeros(len(info.cameras), info.channels))

    def before_train_epoch(self, inputs: EpochInputs) -> None:
        if inputs.epoch == 0:
            self.memory.copy_(inputs.extract_features())
        # A proxy is the centroid of one class in one camera. Excluded images have weight 0.
        self.proxy_indices = inputs.labels.clamp(min=0) * self.info.camera_count + self.info.cameras
        self.weights = (inputs.confidence * (inputs.labels >= 0))[:, None]

    def loss(self, inputs: HeadInputs) -> dict[str, Tensor]:
        info, samples = self.info, inputs.original
        features = F.normalize(inputs.embedded[samples, 0])
        labels, confidence = inputs.labels[samples], inputs.confidence[samples]
        sums = features.new_zeros(info.class_count * info.camera_count, info.channels)
        sums.index_add_(0, self.proxy_indices, self.weights * self.memory)
        centroids = F.normalize(sums.view(info.class_count, info.camera_count, -1).sum(1))
        logits = features @ centroids.T / self.temperature
        cluster_losses = F.cross_entropy(logits, labels, reduction='none')

        # The positives are the proxies of the sample's class in the other cameras.
        proxies, is_present = torch.arange(len(sums), device=sums.device), sums.any(1)
        is_same_class = proxies // info.camera_count == labels[:, None]
        is_other_camera = proxies % info.camera_count != inputs.cameras[samples, None]
        targets = F.normalize((is_same_class & is_other_camera & is_present).float(), p=1)
        logits = features @ F.normalize(sums).T / self.temperature
        logits = logits.masked_fill(~is_present, -1e4)
        camera_losses = F.cross_entropy(logits, targets, reduction='none')

        self.update_memory(features.detach(), inputs.indices[samples], inputs.modalities[samples])
        return {
            'loss_cluster': (confidence * cluster_losses).mean(),
            'loss_camera': (confidence * camera_losses).mean(),
        }

    def update_memory(self, features: Tensor, indices: Tensor, modalities: Tensor) -> None:
        # Repeated images are averaged. A synthetic infrared sample has a visible image's index.
        is_real = modalities == self.info.modalities[indices]
        means = F.normalize(((indices[:, None] == indices) & is_real).float(), p=1) @ features
        self.memory[indices] = F.normalize(means.lerp(self.memory[indices], self.momentum))
