"""Exact k-nearest-neighbor search by dot product."""

import torch
from torch import Tensor

_BLOCK_ELEMENTS = 1 << 22
_QUERY_BLOCK_SIZE = 1024
_GROUP_SIZE = 64


def search_knn(queries: Tensor, gallery: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Compute `(queries @ gallery.T).topk(count)` in bounded memory.

    Args:
        queries: (queries, channels).
        gallery: (gallery, channels).
        count: The number of neighbors, limited to the gallery size.

    Returns:
        The (queries, count) dot products in descending order, and their gallery indices.
    """
    count = min(count, len(gallery))
    scores, indices = [], []
    for block in queries.split(_QUERY_BLOCK_SIZE):
        top_scores = block.new_empty(len(block), 0)
        top_indices = top_scores.long()
        width = max(1, _BLOCK_ELEMENTS // (_GROUP_SIZE * len(block))) * _GROUP_SIZE
        for start in range(0, len(gallery), width):
            # The product is faster with the larger operand first.
            values, columns = _grouped_topk((gallery[start : start + width] @ block.T).T, count)
            merged = torch.cat([top_scores, values], 1)
            top_scores, selected = merged.topk(min(count, merged.shape[1]))
            top_indices = torch.cat([top_indices, columns + start], 1).gather(1, selected)
        scores.append(top_scores)
        indices.append(top_indices)
    return torch.cat(scores), torch.cat(indices)


def _grouped_topk(products: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """A faster `topk`, which searches only the `count` column groups with the largest maxima."""
    width = products.shape[1]
    if width % _GROUP_SIZE or width <= count * _GROUP_SIZE:
        return products.topk(min(count, width))
    groups = products.T.unflatten(0, (-1, _GROUP_SIZE)).amax(1).T.topk(count).indices
    offsets = torch.arange(_GROUP_SIZE, device=groups.device)
    columns = (groups[:, :, None] * _GROUP_SIZE + offsets).flatten(1)
    values, selected = products.gather(1, columns).topk(count)
    return values, columns.gather(1, selected)
