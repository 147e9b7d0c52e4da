"""Dispatch of a batch's rows to the parameters of their modality."""

from collections.abc import Callable

import torch
from torch import Tensor


def apply_by_modality(
    function: Callable[[Tensor, int], Tensor], rows: Tensor, num_visible: int | None
) -> Tensor:
    """Call `function(rows, modality)` on the visible rows with 0, and on the others with 1.

    The first `num_visible` rows are visible. None means all.
    """
    if num_visible == 0:
        return function(rows, 1)
    if num_visible is None or num_visible == len(rows):
        return function(rows, 0)
    return torch.cat([function(rows[:num_visible], 0), function(rows[num_visible:], 1)])
