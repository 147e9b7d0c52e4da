"""Winograd's 3x3 convolution (Lavin and Gray, CVPR 2016), for float32 on a CPU.

It needs a quarter of the multiplications. cuDNN has it built in, and PyTorch's CPU kernels do not.
"""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Outputs per tile -> the paper's matrices B^T, G and A^T, for one axis.
_TRANSFORMS: dict[int, tuple[list[list[float]], ...]] = {
    2: (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    4: (
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        [
            [1 / 4, 0, 0],
            [-1 / 6, -1 / 6, -1 / 6],
            [-1 / 6, 1 / 6, -1 / 6],
            [1 / 24, 1 / 12, 1 / 6],
            [1 / 24, -1 / 12, 1 / 6],
            [0, 0, 1],
        ],
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
}
# Below these sizes, direct convolution is faster.
_MIN_CHANNELS = 128
_MIN_PIXELS = 256


class WinogradConv2d(nn.Conv2d):
    """Has the parameters and, up to rounding, the output of the nn.Conv2d that it replaces."""

    def forward(self, maps: Tensor) -> Tensor:
        if (
            maps.is_cpu
            and not torch.is_autocast_enabled('cpu')
            and not torch.compiler.is_compiling()
            and not torch.jit.is_tracing()  # MMEngine counts FLOPs from a trace
            and maps.numel() >= _MIN_PIXELS * self.in_channels
        ):
            return winograd_conv2d(maps, self.weight, self.bias)
        return super().forward(maps)


def enable_winograd(network: nn.Module) -> None:
    """Convert to WinogradConv2d, in place, each eligible 3x3 convolution of `network`."""
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.stride, layer.dilation) == ((3, 3), (1, 1), (1, 1))
            and (layer.padding, layer.padding_mode, layer.groups) == ((1, 1), 'zeros', 1)
            and layer.in_channels >= _MIN_CHANNELS
        ):
            layer.__class__ = WinogradConv2d


def winograd_conv2d(maps: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.conv2d(maps, weight, bias, padding=1)`, in channels-last layout.

    Args:
        maps: (batch, in_channels, height, width).
        weight: (out_channels, in_channels, 3, 3).
        bias: (out_channels,).
    """
    batch_size, channels, height, width = maps.shape
    tile_height, tile_width = (4 if length > 2 else 2 for length in (height, width))
    tile_rows, tile_columns = -(-height // tile_height), -(-width // tile_width)
    input_transform, filter_transform, output_transform = _build_transforms(
        tile_height, tile_width, maps.dtype
    )
    point_count = len(input_transform)

    padding = (
        0,
        0,
        1,
        tile_columns * tile_width - width + 1,
        1,
        tile_rows * tile_height - height + 1,
    )
    padded = F.pad(maps.permute(0, 2, 3, 1), padding)
    pixel_indices = torch.arange(padded.shape[:3].numel()).view(padded.shape[:3])
    tile_indices = pixel_indices.unfold(1, tile_height + 2, tile_height).unfold(
        2, tile_width + 2, tile_width
    )
    tiles = padded.reshape(-1, channels).index_select(
        0, tile_indices.permute(3, 4, 0, 1, 2).ravel()
    )

    tiles = (input_transform @ tiles.view(point_count, -1)).view(point_count, -1, channels)
    filters = filter_transform @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    products = tiles @ filters.view(point_count, channels, -1)
    pixels = (output_transform @ products.view(point_count, -1)).view(
        tile_height, tile_width, batch_size, tile_rows, tile_columns, -1
    )
    output = pixels.permute(2, 3, 0, 4, 1, 5).reshape(
        batch_size, tile_rows * tile_height, tile_columns * tile_width, -1
    )
    output = output[:, :height, :width].contiguous().permute(0, 3, 1, 2)
    return output if bias is None else output.add_(bias[:, None, None])


@functools.cache
@torch.inference_mode(False)  # autograd cannot use cached inference tensors
def _build_transforms(tile_height: int, tile_width: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Return the input, filter and output transforms of a flattened tile."""
    return tuple(
        torch.kron(torch.tensor(vertical, dtype=dtype), torch.tensor(horizontal, dtype=dtype))
        for vertical, horizontal in zip(
            _TRANSFORMS[tile_height], _TRANSFORMS[tile_width], strict=True
        )
    )
