"""k-reciprocal re-ranking (Zhong et al., CVPR 2017), and its cross-modality variant.

With a modality gap, an image's nearest neighbors are mostly of its own modality, so the encodings
of a query and of its matches barely overlap. The variant takes equally many neighbors from each
modality, as BMIL does for clustering. Every constant is that of its source.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mucg_plugin.evaluation.protocols import Trial
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.k_reciprocal import (
    RowGetter,
    compute_jaccard_distance,
    encode_neighbors,
    split_rows,
)

_NEIGHBORS_PER_MODALITY = 15
_K1, _K2, _COSINE_WEIGHT = 20, 6, 0.3  # Zhong et al.'s k1, k2 and lambda
_MAX_DENSE_ELEMENTS = 1 << 27  # 11,585 images: the trials of SYSU-MM01 and LLCM are smaller
# Each value of `rerank`, and its entry in the test-time options.
RERANKING_NAMES: dict[bool | str, str] = {
    True: 're-ranking',
    'cross-modality': 'cross-modality re-ranking',
}


def list_reranking_options(rerank: bool | str) -> list[str]:
    """Return the test-time options that `rerank` adds to the results.

    Raises:
        MUCGError: If `rerank` is not False, True or 'cross-modality'.
    """
    if rerank and rerank not in RERANKING_NAMES:
        raise MUCGError(f"rerank must be False, True or 'cross-modality', not {rerank!r}.")
    return [RERANKING_NAMES[rerank]] if rerank else []


class Reranker:
    """Re-ranks the trials of one test set.

    Args:
        features: (images, channels), of unit length.
        rerank: True for k-reciprocal re-ranking, or 'cross-modality'.
    """

    def __init__(self, features: Tensor, rerank: bool | str) -> None:
        list_reranking_options(rerank)
        self.features, self.is_balanced = features, rerank == 'cross-modality'
        # The trials of a protocol share their queries, whose product is most of the arithmetic.
        self._queries, self._query_product = np.empty(0), torch.empty(0)

    def build_similarity(self, trial: Trial) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from a subset of `trial.queries` to its similarity with the gallery."""
        query_count, image_count = len(trial.queries), len(trial.queries) + len(trial.gallery)
        get_rows = self._build_row_getter(trial)
        if self.is_balanced:
            group_sizes = [query_count, len(trial.gallery)]
            k1, neighbor_count = 2 * _NEIGHBORS_PER_MODALITY, _NEIGHBORS_PER_MODALITY
        else:
            group_sizes, k1, neighbor_count = [image_count], _K1, _K1 + 1
        neighbors, group_ranks = _search_groups(get_rows, group_sizes, neighbor_count)
        expansion_neighbors = neighbors[group_ranks < _K2].reshape(image_count, -1)
        encoding, max_distance = encode_neighbors(get_rows, neighbors, k1, expansion_neighbors)
        gallery_encoding = encoding[query_count:].tocsc()
        positions = np.zeros(len(self.features), int)
        positions[trial.queries] = np.arange(query_count)

        def compute_similarity(indices: np.ndarray) -> np.ndarray:
            rows = positions[indices]
            original = (2 - 2 * get_rows(rows)[:, query_count:]) / max_distance[rows, None]
            jaccard = compute_jaccard_distance(encoding[rows], gallery_encoding)
            return 1 - torch.lerp(torch.from_numpy(jaccard), original.cpu(), _COSINE_WEIGHT).numpy()

        return compute_similarity

    def _build_row_getter(self, trial: Trial) -> RowGetter:
        """Return a getter of the cosine similarities among the queries and then the gallery."""
        images, query_count = self.features[np.concatenate(trial)], len(trial.queries)
        if len(images) ** 2 > _MAX_DENSE_ELEMENTS:
            return lambda rows: images[rows] @ images.T
        if not np.array_equal(trial.queries, self._queries):
            queries = images[:query_count]
            self._queries, self._query_product = trial.queries, queries @ queries.T
        product = images.new_empty(len(images), len(images))
        product[:query_count, :query_count] = self._query_product
        product[query_count:] = images[query_count:] @ images.T
        product[:query_count, query_count:] = product[query_count:, :query_count].T
        return lambda rows: product[rows]


def _search_groups(
    get_rows: RowGetter, group_sizes: list[int], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Merge each image's `count` nearest neighbors from each group of consecutive images.

    Returns:
        The (images, neighbors) indices by descending similarity, starting with the image itself,
        and each neighbor's rank within its group.
    """
    counts = [min(count, size) for size in group_sizes]
    offsets = np.repeat(np.cumsum(group_sizes) - group_sizes, counts)
    ranks = np.concatenate([np.arange(group_count) for group_count in counts])
    blocks = []
    for rows in split_rows(sum(group_sizes)):
        similarity = get_rows(rows).clone()
        similarity.diagonal(rows.start).fill_(torch.inf)  # a duplicate image must not rank first
        groups = similarity.split(group_sizes, 1)
        blocks.append(list(map(torch.topk, groups, counts, strict=True)))
    values, indices = (
        torch.cat([torch.cat([top[field] for top in block], 1) for block in blocks]).cpu().numpy()
        for field in (0, 1)
    )
    order = np.argsort(-values, stable=True)
    return np.take_along_axis(indices + offsets, order, 1), ranks[order]
