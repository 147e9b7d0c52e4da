"""Two networks that train on each other's pseudo-labels, as in DPIS (Shi et al., ICCV 2023)."""

from operator import itemgetter
from typing import Any

import torch
from mmengine.model import BaseModel
from mmengine.optim import OptimWrapper
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mucg_plugin.engine.train_step import GuardedTrainStep
from mucg_plugin.models.encoder import concatenate_features
from mucg_plugin.models.reid import VIReIDModel
from mucg_plugin.structures.batch_info import BatchInfo


@MODELS.register_module()
class CoTeachingModel(BaseModel):
    """Two VIReIDModel networks. CoTeachingBatchSampler interleaves their samples in each batch.

    The test feature is that of the first network, as in DPIS's code.

    Args:
        data_preprocessor: The config of the preprocessor that both networks share.
        **network_options: The other arguments of VIReIDModel.

    Attributes:
        is_ensemble: Whether the test feature concatenates both networks' features, which averages
            their similarities. Loading a checkpoint without `test_network_count` sets it.
    """

    def __init__(self, data_preprocessor: dict, **network_options: Any) -> None:
        super().__init__(MODELS.build(data_preprocessor))
        self.networks = nn.ModuleList(VIReIDModel(**network_options) for _ in range(2))
        first_network: Any = self.networks[0]
        normalization = first_network.encoder.backbone.normalization
        self.data_preprocessor.set_default_normalization(normalization)
        self.guarded_step = GuardedTrainStep()
        self.is_ensemble = False

    def init_weights(self) -> None:
        for network in self.networks:
            network.init_weights()  # type: ignore[operator]

    def forward(self, inputs: Tensor, data_samples: BatchInfo, mode: str = 'tensor') -> Any:
        if mode == 'loss':
            return self.loss(inputs, data_samples)
        if not self.is_ensemble:
            return self.networks[0](inputs, data_samples, mode)
        first, second = (network(inputs, data_samples, mode) for network in self.networks)
        if mode == 'tensor':
            return concatenate_features([first, second])
        return [
            {
                'extras': [*prediction['extras'], 'ensemble'],
                'feature': concatenate_features(
                    [prediction['feature'], other_prediction['feature']]
                ),
            }
            for prediction, other_prediction in zip(first, second, strict=True)
        ]

    def extract_feat(self, inputs: Tensor) -> Tensor:
        """Return the first network's `extract_feat`."""
        return self.networks[0].extract_feat(inputs)  # type: ignore[operator]

    def loss(self, images: Tensor, info: BatchInfo) -> dict[str, Tensor]:
        """Return the losses of both networks, with the key prefixes `net0.` and `net1.`."""
        outputs = {}
        for index, network in enumerate(self.networks):
            samples = slice(index, None, 2)
            network_info = info.map_tensors(itemgetter(samples))
            network_info = network_info._replace(num_visible=info.num_visible // 2)
            inputs = images[samples].contiguous(memory_format=torch.channels_last)
            for name, value in network(inputs, network_info, 'loss').items():
                outputs[f'net{index}.{name}'] = value
        return outputs

    def train_step(self, data: dict, optim_wrapper: OptimWrapper) -> dict[str, float]:
        return self.guarded_step(self, self, data, optim_wrapper)
