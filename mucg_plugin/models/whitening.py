"""Whitening of the leading principal components of each modality."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mucg_plugin.utils.class_means import compute_class_means

_WITHIN_CLASS_COMPONENTS, _MAX_TOTAL_COMPONENTS = 100, 60
_OVERSAMPLING = 20  # of the randomized SVD


class ModalityWhitening(nn.Module):
    """Attenuates the directions in which images of one identity differ, then the dominant ones.

    The first step is shared, and the second belongs to each modality. Before `fit`, features are
    only normalized.

    Args:
        dimension: The number of values in a feature.
    """

    within_class: Tensor
    total: Tensor

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.register_buffer('within_class', torch.zeros(_WITHIN_CLASS_COMPONENTS, dimension))
        self.register_buffer('total', torch.zeros(2, _MAX_TOTAL_COMPONENTS, dimension))

    def forward(self, features: Tensor, modality: int) -> Tensor:
        """Return (batch, dimension) features of unit length. `modality` is 1 for infrared."""
        features = _attenuate(F.normalize(features), self.within_class)
        return _attenuate(features, self.total[modality])

    def fit(
        self, features: Sequence[Tensor], labels: Sequence[Tensor], total_component_count: int
    ) -> None:
        """Fit to the visible and the infrared (samples, dimension) features.

        Args:
            features: One tensor per modality.
            labels: One (samples,) tensor per modality. Infrared labels may be NO_LABEL.
            total_component_count: The number of dominant directions to attenuate, of at most 60.
        """
        features = [F.normalize(values) for values in features]
        all_labels = torch.cat(list(labels))
        labeled, all_labels = torch.cat(features)[all_labels >= 0], all_labels[all_labels >= 0]
        means = compute_class_means(labeled, all_labels, int(all_labels.max()) + 1)
        _fit_components(self.within_class, labeled - means[all_labels], _WITHIN_CLASS_COMPONENTS)
        for components, values in zip(self.total, features, strict=True):
            values = _attenuate(values, self.within_class)
            _fit_components(components, values, total_component_count)


def _attenuate(features: Tensor, components: Tensor) -> Tensor:
    return F.normalize(features - features @ components.T @ components)


def _fit_components(components: Tensor, features: Tensor, count: int) -> None:
    """Fill `components`, so that `_attenuate` scales the first `count` to the size of the last."""
    # The last singular value is the target size, so it must not be near the end of the spectrum.
    count = max(1, min(count, len(components), min(features.shape) // 4))
    with torch.random.fork_rng([] if features.is_cpu else [features.device]):
        torch.manual_seed(0)
        _, sizes, vectors = torch.svd_lowrank(features, min(count + _OVERSAMPLING, *features.shape))
    sizes = sizes[:count] + 1e-4
    components.zero_()[:count] = (vectors[:, :count] * (1 - sizes[-1] / sizes).sqrt()).T
