"""Prediction alignment, from OTLA (Wang et al., ECCV 2022)."""

from mmpretrain.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mucg_plugin.models.heads.inputs import HeadInputs
from mucg_plugin.utils.errors import require_in_range


@MODELS.register_module()
class PredictionAlignmentHead(nn.Module):
    """Aligns the global logits of the two modalities through cross-attention within the batch.

    With A(q, v) as attention from logits q to logits v, V as the visible and R as the infrared
    logits, the loss is
    `visible_weight * KL(V || A(V, R)) + infrared_weight * KL(A(R, V) || A(R, R))`.
    """

    supports_compile = True

    def __init__(self, visible_weight: float = 0.1, infrared_weight: float = 0.5) -> None:
        super().__init__()
        require_in_range(0, visible_weight=visible_weight, infrared_weight=infrared_weight)
        self.visible_weight = visible_weight
        self.infrared_weight = infrared_weight

    def loss(self, inputs: HeadInputs) -> dict[str, Tensor]:
        """Return `loss_alignment`."""
        visible, infrared = inputs.logits[inputs.visible, 0], inputs.logits[inputs.infrared, 0]
        visible_loss = _compute_kl_divergence(visible, _apply_attention(visible, infrared))
        infrared_loss = _compute_kl_divergence(
            _apply_attention(infrared, visible), _apply_attention(infrared, infrared)
        )
        return {
            'loss_alignment': self.visible_weight * visible_loss
            + self.infrared_weight * infrared_loss
        }


def _apply_attention(queries: Tensor, values: Tensor) -> Tensor:
    """Return for each query the mean of `values`, weighted by the softmax of cosine similarity."""
    return (F.normalize(queries) @ F.normalize(values).T).softmax(1) @ values


def _compute_kl_divergence(p: Tensor, q: Tensor) -> Tensor:
    """Return the mean KL(softmax(p) || softmax(q)) of (samples, classes) logits."""
    return F.kl_div(q.log_softmax(1), p.log_softmax(1), reduction='batchmean', log_target=True)
