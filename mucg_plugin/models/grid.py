"""Middle-stage features on a spatial grid, which transfer best between modalities."""

from collections.abc import Sequence

import torch
from torch import Tensor

GRID_SHAPE = (8, 4)
CELL_COUNT = GRID_SHAPE[0] * GRID_SHAPE[1]
_SQRT_EPSILON = 1e-3  # bounds the gradient of the square root


def select_grid_stages(stage_count: int) -> range:
    """Return the two stages before the last, or all stages of a backbone with fewer than 3."""
    return range(stage_count - 2, stage_count) if stage_count > 2 else range(1, stage_count + 1)


def pool_grid(stage_maps: Sequence[Tensor]) -> Tensor:
    """Average-pool (batch, channels, height, width) maps to the grid, and concatenate the channels.

    Returns:
        The signed square roots, (batch, cells, channels) in float32, with cells in row-major order.
    """
    grids = []
    for maps in stage_maps:
        batch_size, channel_count, height, width = maps.shape
        # A product, unlike adaptive pooling, is deterministic on a GPU and exports to ONNX.
        rows = _build_pooling_matrix(GRID_SHAPE[0], height, maps)
        columns = _build_pooling_matrix(GRID_SHAPE[1], width, maps)
        pooled = rows @ maps.permute(0, 2, 3, 1).flatten(2)
        pooled = columns @ pooled.reshape(-1, width, channel_count)
        grids.append(pooled.reshape(batch_size, CELL_COUNT, channel_count))
    grid = torch.cat(grids, 2).float()
    return grid * (grid.abs() + _SQRT_EPSILON).rsqrt()


def pool_rows(grid: Tensor) -> Tensor:
    """Average (batch, cells, channels) features over each row, to (batch, rows * channels)."""
    return grid.unflatten(1, GRID_SHAPE).mean(2).flatten(1)


def _build_pooling_matrix(output_size: int, input_size: int, like: Tensor) -> Tensor:
    """Return the (output_size, input_size) weights of adaptive average pooling."""
    outputs = torch.arange(output_size, device=like.device)[:, None] * input_size
    inputs = torch.arange(input_size, device=like.device) * output_size
    overlaps = ((inputs + output_size > outputs) & (inputs < outputs + input_size)).to(like.dtype)
    return overlaps / overlaps.sum(1, keepdim=True)
