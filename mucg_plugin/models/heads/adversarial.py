"""The modality discriminator of OTLA (Wang et al., ECCV 2022), the L_D of Eq. 13."""

import torch
from mmpretrain.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mucg_plugin.models.heads.inputs import HeadInputs
from mucg_plugin.utils.errors import require_in_range


def reverse_gradient(features: Tensor, strength: Tensor | float) -> Tensor:
    """Return `features` unchanged, and multiply their gradient by `-strength`."""
    return features.detach() - strength * (features - features.detach())


@MODELS.register_module()
class ModalityAdversarialHead(nn.Module):
    """Classifies the modality from `stage_means`, through a gradient reversal layer.

    Args:
        stage_channels: The channel counts after the stem and each stage. The model supplies them.
        loss_weight: The factor on the loss.
        ramp: The reversal strength is 2 / (1 + exp(-ramp * progress)) - 1. The default corresponds
            to OTLA's 1/1000 per step over about 55,000 steps.
    """

    needs_stage_channels = True
    supports_compile = True

    def __init__(
        self, stage_channels: list[int], loss_weight: float = 1.0, ramp: float = 55.0
    ) -> None:
        super().__init__()
        require_in_range(0, loss_weight=loss_weight, ramp=ramp)
        self.loss_weight = loss_weight
        self.ramp = ramp
        channel_count = sum(stage_channels)
        self.neck = nn.BatchNorm1d(channel_count)
        # BatchNorm on the discriminator logit bounds the adversarial loss and prevents collapse.
        output_norm = nn.BatchNorm1d(1)
        self.discriminator = nn.Sequential(
            *(nn.Linear(channel_count, channel_count // 2), nn.ReLU(), nn.Dropout(0.5)),
            *(nn.Linear(channel_count // 2, channel_count // 2), nn.ReLU(), nn.Dropout(0.5)),
            nn.Linear(channel_count // 2, 1, bias=False),
            output_norm,
        )
        for norm in (self.neck, output_norm):
            norm.bias.requires_grad_(False)

    def loss(self, inputs: HeadInputs) -> dict[str, Tensor]:
        """Return `loss_adversarial`, the binary cross-entropy of the discriminator."""
        strength = 2 * torch.as_tensor(self.ramp * inputs.progress).sigmoid() - 1
        features = self.neck(torch.cat(list(inputs.stage_means), 1))
        logits = self.discriminator(reverse_gradient(features, strength))[:, 0]
        is_visible = torch.arange(len(logits), device=logits.device) < inputs.num_visible
        loss = F.binary_cross_entropy_with_logits(logits, is_visible.to(logits.dtype))
        return {'loss_adversarial': self.loss_weight * loss}
