from unittest.mock import patch

import torch
from hypothesis import given
from hypothesis import strategies as st

from mucg_plugin.utils import knn

SEEDS = st.integers(0, 2**16)


def assert_equals_topk(query_count, gallery_size, count, seed):
    """Integer vectors give exact products, with ties."""
    generator = torch.Generator().manual_seed(seed)
    vectors = torch.randint(-9, 10, (query_count + gallery_size, 3), generator=generator).float()
    queries, gallery = vectors.split([query_count, gallery_size])
    products = queries @ gallery.T
    scores, indices = knn.search_knn(queries, gallery, count)
    assert scores.equal(products.topk(min(count, gallery_size)).values)
    assert scores.equal(products.gather(1, indices))
    assert indices.sort().values.diff().all()  # no index is repeated


@given(st.integers(1, 20), st.integers(1, 400), st.integers(1, 80), st.integers(1, 2000), SEEDS)
def test_search_equals_topk_for_any_block_size(query_count, gallery_size, count, elements, seed):
    with patch.multiple(knn, _BLOCK_ELEMENTS=elements, _QUERY_BLOCK_SIZE=8):
        assert_equals_topk(query_count, gallery_size, count, seed)


@given(st.integers(1, 9), st.integers(1, 10), st.integers(1, 8), st.integers(0, 2000), SEEDS)
def test_grouped_search_equals_topk(query_count, count, extra_groups, remainder, seed):
    # A block of more than `count` complete groups takes the grouped path.
    width = (count + extra_groups) * knn._GROUP_SIZE
    with patch.object(knn, '_BLOCK_ELEMENTS', width * query_count):
        assert_equals_topk(query_count, width + remainder, count, seed)
