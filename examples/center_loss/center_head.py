"""An example of a custom loss head."""

from mmpretrain.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mucg_plugin.models.heads import HeadInputs


@MODELS.register_module()
class CenterHead(nn.Module):
    """Confidence-weighted squared distance from each feature to its class center in the batch."""

    def __init__(self, loss_weight: float) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def loss(self, inputs: HeadInputs) -> dict[str, Tensor]:
        features = F.normalize(inputs.embedded[:, 0])
        weights = (inputs.labels[:, None] == inputs.labels) * inputs.confidence
        centers = F.normalize(weights, p=1) @ features
        distances = (features - centers).square().sum(1)
        return {'loss_center': self.loss_weight * (inputs.confidence * distances).mean()}
