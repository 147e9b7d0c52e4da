"""Cross-modality contrastive loss on each cell of the middle-stage grid."""

from mmpretrain.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mucg_plugin.models.heads.inputs import HeadInputs
from mucg_plugin.utils.errors import require_in_range, require_positive


@MODELS.register_module()
class GridContrastiveHead(nn.Module):
    """Makes each cell of an image retrieve its identity among that cell of the other modality.

    A single cell is hard to match, so the loss stays informative after the classifier has memorized
    the training identities. Each pair is weighted by the confidence of its infrared label.

    Args:
        loss_weight: The factor on the loss.
        temperature: The divisor of the cosine similarities.
    """

    supports_compile = True

    def __init__(self, loss_weight: float = 1.0, temperature: float = 0.1) -> None:
        super().__init__()
        require_in_range(0, loss_weight=loss_weight)
        require_positive(temperature=temperature)
        self.loss_weight = loss_weight
        self.temperature = temperature

    def loss(self, inputs: HeadInputs) -> dict[str, Tensor]:
        """Return `loss_grid`, or no loss without a grid or without infrared samples."""
        if inputs.grid is None or not inputs.num_infrared:
            return {}
        cells = F.normalize(inputs.grid, dim=2).transpose(0, 1)
        logits = cells[:, inputs.infrared] @ cells[:, inputs.visible].mT / self.temperature
        is_positive = inputs.labels[inputs.infrared, None] == inputs.labels[inputs.visible]
        weights = inputs.confidence[inputs.infrared, None] * is_positive / is_positive.sum()
        log_probabilities = (logits.log_softmax(2) + logits.log_softmax(1)).mean(0) / 2
        return {'loss_grid': -self.loss_weight * (weights * log_probabilities).sum()}
