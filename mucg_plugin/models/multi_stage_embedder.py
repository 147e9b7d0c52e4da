"""An embedder that joins the parts of the last stage with a grid of the middle stages."""

from collections.abc import Sequence

import torch
from mmpretrain.registry import MODELS
from torch import Tensor

from mucg_plugin.models.embedder import StripeEmbedder
from mucg_plugin.models.grid import CELL_COUNT, select_grid_stages
from mucg_plugin.models.grid_projection import GridProjection
from mucg_plugin.models.per_modality import apply_by_modality
from mucg_plugin.models.whitening import ModalityWhitening
from mucg_plugin.utils.errors import require_in_range

_MAX_PART_VALUES = 4096  # as many as the projected grid has
_CLASSES_PER_COMPONENT = 10


@MODELS.register_module()
class MultiStageEmbedder(StripeEmbedder):
    """A StripeEmbedder whose test feature also has the grid, and at most 8,192 values in all.

    CalibrationHook fits it after each epoch, so all statistics come from training images.

    Args:
        channels: The channel count of the last feature map. The model supplies it.
        stage_channels: The channel counts after the stem and each stage. The model supplies them.
        num_stripes: As for StripeEmbedder.
        test_stripes: As for StripeEmbedder.
        gem_power: As for StripeEmbedder.
        grid_weight: The grid's fraction of the cosine similarity, from 0 to 1.
        symmetric: Whether the test feature's grid is that of `extract_symmetric_grid`, as in
            `baselines/untrained`. It takes four more passes.
    """

    needs_stage_channels = True
    part_projection: Tensor | None

    def __init__(
        self,
        channels: int,
        stage_channels: Sequence[int],
        num_stripes: int = 3,
        test_stripes: bool = True,
        gem_power: float | None = None,
        grid_weight: float = 0.85,
        symmetric: bool = False,
    ) -> None:
        super().__init__(channels, num_stripes, test_stripes, gem_power)
        require_in_range(0, 1, grid_weight=grid_weight)
        self.grid_weight = grid_weight
        self.symmetric = symmetric
        stages = select_grid_stages(len(stage_channels) - 1)
        self.grid_projection = GridProjection(sum(stage_channels[stage] for stage in stages))
        self.grid_whitening = ModalityWhitening(CELL_COUNT * self.grid_projection.output_channels)
        part_channels = _MAX_PART_VALUES // self.shape[0]
        projection = torch.eye(channels, part_channels) if part_channels < channels else None
        self.register_buffer('part_projection', projection)

    def project_training_grid(self, grid: Tensor, num_visible: int) -> Tensor:
        """Project a (batch, cells, channels) grid with the batch statistics of each modality."""
        return apply_by_modality(
            lambda rows, modality: self.grid_projection(rows, modality, True), grid, num_visible
        )

    def build_multi_stage_feature(
        self, embedded: Tensor, grid: Tensor, num_visible: int | None
    ) -> Tensor:
        """Return L2-normalized (batch, dimension) features from the parts and the grid."""
        if self.part_projection is not None:
            embedded = embedded @ self.part_projection
        parts = self.build_test_feature(embedded)
        grid = apply_by_modality(self.grid_projection, grid, num_visible)
        grid = apply_by_modality(self.grid_whitening, grid.flatten(1), num_visible)
        return torch.cat([parts * (1 - self.grid_weight) ** 0.5, grid * self.grid_weight**0.5], 1)

    def fit_grid(self, grids: Sequence[Tensor], labels: Sequence[Tensor]) -> None:
        """Fit the grid's projection and whitening. See `GridProjection.fit` for the arguments."""
        component_count = (int(labels[0].max()) + 1) // _CLASSES_PER_COMPONENT
        self.grid_projection.fit(grids, labels)
        projected = [self.grid_projection(grid, n).flatten(1) for n, grid in enumerate(grids)]
        self.grid_whitening.fit(projected, labels, component_count)

    def fit_parts(self, parts: Tensor) -> None:
        """Set `part_projection` to the principal components of (samples, channels) `parts`."""
        if self.part_projection is not None:
            _, components = torch.linalg.eigh(parts.T @ parts)
            self.part_projection.copy_(components[:, -self.part_projection.shape[1] :])
