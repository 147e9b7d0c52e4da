"""The search of a gallery file, and faiss's exact search of the same features in float32."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from mucg_plugin.benchmarks.training import Workload
from mucg_plugin.gallery.gallery import GalleryEntry
from mucg_plugin.gallery.quantization import quantize_features
from mucg_plugin.gallery.storage import GalleryFile

# faiss needs 8 GB for each, and would need 33 GB for a million features of 8,192 channels.
SIZES: dict[str, dict[str, Any]] = {
    f'{channels}d-{name}': {
        'image_count': image_count,
        'channels': channels,
        'query_count': query_count,
    }
    for image_count, channels in ((1_000_000, 2048), (250_000, 8192))
    for name, query_count in (('single', 1), ('batch', 100))
}
_TOP = 10
_CHUNK_SIZE = 5000
_LATENT_CHANNELS = 32
_IMAGES_PER_IDENTITY = 10


def generate_features(image_count: int, channels: int, seed: int) -> Iterator[np.ndarray]:
    """Yield chunks of features with few degrees of freedom, as trained ones have.

    The identities depend only on the row, so that another `seed` gives other images of them.
    """
    identity_rng = torch.Generator().manual_seed(0)
    image_rng = torch.Generator().manual_seed(1 + seed)
    basis = torch.randn(_LATENT_CHANNELS, channels, generator=identity_rng)
    for start in range(0, image_count, _CHUNK_SIZE):
        centers = torch.randn(
            _CHUNK_SIZE // _IMAGES_PER_IDENTITY, _LATENT_CHANNELS, generator=identity_rng
        ).repeat(_IMAGES_PER_IDENTITY, 1)[: image_count - start]
        latent = centers + torch.randn(centers.shape, generator=image_rng)
        yield F.normalize(latent @ basis).numpy()


def prepare_stored_search(
    root: Path, image_count: int, channels: int, query_count: int
) -> Workload:
    """Write a gallery file, unless an earlier case has, and load it."""
    path = root / f'{image_count}x{channels}.gallery'
    gallery_file = GalleryFile(path, 'benchmark', 'visible')
    if not path.exists():
        for index, features in enumerate(generate_features(image_count, channels, seed=0)):
            rows = range(index * _CHUNK_SIZE, index * _CHUNK_SIZE + len(features))
            entries = [
                GalleryEntry(f'/data/site/visible/camera_01/{row:08d}.jpg', f'person_{row // 10}')
                for row in rows
            ]
            keys = [row.to_bytes(16) for row in rows]
            gallery_file.add_entries(entries, quantize_features(features), keys)
        print(f'{path.name} has {path.stat().st_size / 1e9:.2f} GB.', flush=True)
    (queries,) = generate_features(query_count, channels, seed=1)
    return partial(gallery_file.read_gallery().search, queries, _TOP)


def prepare_faiss_search(root: Path, image_count: int, channels: int, query_count: int) -> Workload:
    """Keep the features in memory."""
    import faiss

    gallery = np.empty((image_count, channels), np.float32)
    for index, features in enumerate(generate_features(image_count, channels, seed=0)):
        gallery[index * _CHUNK_SIZE : (index + 1) * _CHUNK_SIZE] = features
    (queries,) = generate_features(query_count, channels, seed=1)
    return partial(faiss.knn, queries, gallery, _TOP, faiss.METRIC_INNER_PRODUCT)
