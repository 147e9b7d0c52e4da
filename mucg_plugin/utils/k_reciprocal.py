"""k-reciprocal encoding and Jaccard distance (Zhong et al., CVPR 2017), on sparse matrices."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mucg_plugin.utils.knn import search_knn

_BLOCK_ELEMENTS = 1 << 24

# Maps image indices to their (indices, images) cosine similarities.
type RowGetter = Callable[[slice | np.ndarray], Tensor]


def encode_k_reciprocal(features: Tensor, k1: int, k2: int) -> tuple[sparse.csr_array, Tensor]:
    """Encode each image as a weighted set of its k-reciprocal neighbors.

    Args:
        features: (images, channels), of unit length.
        k1: The neighborhood size of the encoding.
        k2: The neighborhood size of its query expansion.

    Returns:
        The (images, images) encoding, and each image's (images,) maximum squared distance.
    """
    neighbors = search_knn(features, features, k1 + 1)[1].cpu().numpy()
    neighbors[:, 0] = np.arange(len(features))  # a duplicate image may have ranked first
    return encode_neighbors(
        lambda rows: features[rows] @ features.T, neighbors, k1, neighbors[:, :k2]
    )


def encode_neighbors(
    get_rows: RowGetter, neighbors: np.ndarray, k1: int, expansion_neighbors: np.ndarray
) -> tuple[sparse.csr_array, Tensor]:
    """Compute `encode_k_reciprocal` from given neighbor lists.

    Args:
        get_rows: The source of the similarities.
        neighbors: (images, neighbors) indices, nearest first, starting with the image itself.
        k1: The nominal length of a list. Its first k1 / 2 + 1 entries may extend other sets.
        expansion_neighbors: (images, neighbors) indices, whose encodings are averaged.
    """
    full = _build_reciprocal_adjacency(neighbors)
    half = _build_reciprocal_adjacency(neighbors[:, : round(k1 / 2) + 1])
    # Add a neighbor's k1 / 2 set if more than two thirds of it overlap the image's k1 set.
    shared = (full @ half.T).multiply(full).tocoo()
    shared.data = (3 * shared.data > 2 * half.sum(1)[shared.col]).astype(np.float32)
    members = (full + shared.tocsr() @ half).tocsr()
    members.eliminate_zeros()

    max_distances = []
    for rows in split_rows(len(neighbors)):
        similarity = get_rows(rows)
        max_distances.append((2 - 2 * similarity.amin(1)).clamp(min=1e-6))
        block, offset = members[rows].tocoo(), members.indptr[rows.start]
        distance = 2 - 2 * similarity[block.row, block.col]
        weights = (-distance / max_distances[-1][block.row]).cpu().numpy()
        members.data[offset : offset + block.nnz] = np.exp(weights)
    expansion = _normalize_rows(_build_adjacency(expansion_neighbors))
    return (expansion @ _normalize_rows(members)).tocsr(), torch.cat(max_distances)


def split_rows(image_count: int) -> list[slice]:
    """Split the rows of an (images, images) matrix into blocks of bounded size."""
    block_size = max(1, _BLOCK_ELEMENTS // image_count)
    return [slice(start, start + block_size) for start in range(0, image_count, block_size)]


def compute_jaccard_distance(queries: sparse.csr_array, gallery: sparse.csc_array) -> np.ndarray:
    """Return the (queries, gallery) distances between encodings from `encode_k_reciprocal`."""
    overlap = np.zeros((queries.shape[0], gallery.shape[0]), np.float32)
    for index, out in enumerate(overlap):
        span = slice(queries.indptr[index], queries.indptr[index + 1])
        columns = gallery[:, queries.indices[span]]
        minima = np.minimum(columns.data, queries.data[span].repeat(np.diff(columns.indptr)))
        out[:] = np.bincount(columns.indices, minima, len(out))
    return (1 - overlap / (2 - overlap)).clip(min=0)


def _build_adjacency(neighbors: np.ndarray) -> sparse.csr_array:
    image_count, neighbor_count = neighbors.shape
    coordinates = (np.arange(image_count).repeat(neighbor_count), neighbors.ravel())
    return sparse.csr_array(
        (np.ones(neighbors.size, np.float32), coordinates), (image_count, image_count)
    )


def _build_reciprocal_adjacency(neighbors: np.ndarray) -> sparse.csr_array:
    adjacency = _build_adjacency(neighbors)
    return adjacency.multiply(adjacency.T).tocsr()


def _normalize_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    return matrix.multiply(1 / matrix.sum(1)[:, None]).tocsr()
