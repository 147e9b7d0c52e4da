"""Feature extraction and gallery search with a trained model."""

import hashlib
import itertools
import math
import os
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from torch import Tensor

from mucg_plugin.apis.inference_inputs import (
    Crop,
    Inputs,
    Source,
    convert_features,
    list_inputs,
    load_inputs,
)
from mucg_plugin.datasets.identities import normalize_identity
from mucg_plugin.datasets.image_io import compute_content_digest
from mucg_plugin.gallery.gallery import MAX_EXHAUSTIVE_SIZE, Gallery, GalleryEntry
from mucg_plugin.gallery.quantization import FeatureCodes, quantize_features
from mucg_plugin.gallery.storage import GalleryFile
from mucg_plugin.models.preprocessor import VIReIDDataPreprocessor
from mucg_plugin.models.trained_encoder import TrainedVIReIDEncoder
from mucg_plugin.structures.image_record import is_infrared
from mucg_plugin.utils.errors import MUCGError, require_in_range, require_integer
from mucg_plugin.utils.limits import MAX_IMAGES, check_limit
from mucg_plugin.utils.progress import track_progress

type Match = dict[str, Any]

_CHUNK_SIZE = 1024  # images whose features are quantized, and committed, together


class VIReIDInferencer:
    """Extracts features from images and searches a gallery.

    Inputs are a directory, an image, or a list or batch of images. An image is a file, a Pillow
    image, or an RGB or grayscale array or tensor: see `load_input`. With `boxes`, the input is one
    frame, and each row of (left, top, right, bottom, ...) is an image. Each method raises
    `MUCGError` if an input is unreadable, or a modality is neither 'visible' nor 'infrared'.

    Args:
        checkpoint: A full or a slim checkpoint. No config is needed.
        device: Defaults to a GPU if one is available.
        precision: 'bfloat16', 'float16', 'float32', or 'auto' for the fastest native type.
    """

    def __init__(
        self, checkpoint: str | Path, device: str | None = None, precision: str = 'auto'
    ) -> None:
        device = device or get_device()
        self.encoder = (
            TrainedVIReIDEncoder(str(checkpoint), precision=precision)
            .to_inference_mode()
            .to(device)
        )
        preprocessing = self.encoder.preprocessing
        self.image_size = tuple(preprocessing['image_size'])
        self.preprocessor = VIReIDDataPreprocessor(
            mean=preprocessing['mean'], std=preprocessing['std']
        ).to(device)
        self.gallery: Gallery | None = None

    @cached_property
    def channel_count(self) -> int:
        """The number of values in a feature."""
        return self(np.zeros((8, 8), np.uint8), 'visible').shape[1]

    @torch.no_grad()
    def __call__(
        self, inputs: Inputs, modality: str, batch_size: int = 32, *, boxes: Any = None
    ) -> Tensor:
        """Return L2-normalized (images, channels) features on the CPU."""
        sources = list_inputs(inputs, boxes)
        features = torch.empty(0, 0 if sources else self.channel_count)
        for start in track_progress(range(0, len(sources), batch_size), 'Embedding'):
            pixels = load_inputs(sources[start : start + batch_size], self.image_size)
            batch = self.preprocessor({'inputs': torch.from_numpy(pixels).permute(0, 3, 1, 2)})
            (batch_features,) = self.encoder(batch['inputs'], modality)
            if start == 0:
                features = torch.empty(len(sources), batch_features.shape[1])
            features[start : start + batch_size] = batch_features
        return features

    def compare(
        self, first: Inputs, first_modality: str, second: Inputs, second_modality: str
    ) -> float:
        """Return the cosine similarity of two images or features, or its mean for two tracklets."""
        first_mean = self._get_features(first, first_modality).mean(0)
        return float(first_mean @ self._get_features(second, second_modality).mean(0))

    def index(
        self,
        gallery: Inputs,
        modality: str,
        batch_size: int = 32,
        *,
        identities: Sequence[object] | None = None,
    ) -> None:
        """Build the gallery for `search` in memory. `identities` has one name per image."""
        sources = list_inputs(gallery)
        entries = _build_entries(sources, identities)
        if len(sources) <= MAX_EXHAUSTIVE_SIZE:
            features = self(sources, modality, batch_size).numpy()
            self.gallery = Gallery(modality, entries, features)
            return
        chunks = [
            quantize_features(self(chunk, modality, batch_size).numpy())
            for chunk in track_progress(_split_chunks(sources), 'Indexing')
        ]
        codes = FeatureCodes(*map(np.concatenate, zip(*chunks, strict=True)))
        self.gallery = Gallery(modality, entries, codes)

    def extend_gallery(
        self,
        path: str | Path,
        inputs: Inputs,
        modality: str,
        *,
        identities: Sequence[object] | None = None,
        boxes: Any = None,
    ) -> int:
        """Add images to the gallery file `path`, which is created if it is missing.

        An image file that is already stored is skipped, unless it has a new identity. A repeated
        call therefore resumes an interrupted one. `load_gallery` makes `search` use the result.

        Returns:
            The number of entries that were written.

        Raises:
            MUCGError: If `path` is not a gallery of this model and `modality`.
        """
        is_infrared(modality)
        gallery_file = GalleryFile(path, self.encoder.fingerprint, modality)
        stored_identities = gallery_file.read_identities_by_key()
        sources = list_inputs(inputs, boxes)
        pending = [
            (source, entry, key)
            for source, (entry, key) in zip(
                sources, _build_stored_entries(_build_entries(sources, identities)), strict=True
            )
            if key not in stored_identities or entry.identity not in ('', stored_identities[key])
        ]
        for chunk in track_progress(_split_chunks(pending), 'Indexing'):
            chunk_sources, entries, keys = zip(*chunk, strict=True)
            codes = quantize_features(self(chunk_sources, modality).numpy())
            gallery_file.add_entries(entries, codes, keys)
        return len(pending)

    def load_gallery(self, path: str | Path) -> Gallery:
        """Load a gallery file for `search`. Raise `MUCGError` if another model indexed it."""
        self.gallery = GalleryFile(path, self.encoder.fingerprint).read_gallery()
        return self.gallery

    def search(
        self,
        queries: Inputs,
        modality: str,
        top: int = 10,
        *,
        boxes: Any = None,
        tracklets: Sequence[Hashable] | None = None,
        by_identity: bool = False,
        threshold: float | None = None,
    ) -> list[list[Match]]:
        """Return each query's `top` matches. An empty list means "no match".

        Args:
            queries: Images, or features as a float array or tensor of (channels,) or (queries,
                channels).
            modality: The modality of the queries.
            top: The maximum number of matches per query.
            boxes: The boxes, if `queries` is a frame.
            tracklets: One key per image. Images with the same key form one query, whose score is
                the mean of theirs. The queries are in the order of their first images.
            by_identity: Whether to return only the best image of each identity.
            threshold: The lowest score of a match. Defaults to the gallery's, if it is calibrated.

        Returns:
            Dicts of the entry's `index`, `source`, `identity` and `box`, and the cosine `score`.

        Raises:
            MUCGError: If there is no gallery, or its threshold is for the other query modality.
        """
        if (gallery := self.gallery) is None:
            raise MUCGError('The gallery is empty: call index() or load_gallery() first.')
        require_integer(1, top=top)
        get_threshold = _select_threshold(gallery, modality, threshold)
        features = self._get_features(queries, modality, boxes)
        sizes = [1] * len(features)
        if tracklets is not None:
            features, sizes = _average_tracklets(features, tracklets)
        results = gallery.search(features.numpy(), top, by_identity)
        return [
            [
                {'index': index, **gallery.entries[index]._asdict(), 'score': score}
                for index, score in matches
                if score >= get_threshold(size)
            ]
            for matches, size in zip(results, sizes, strict=True)
        ]

    def search_tracklet(
        self, images: Inputs, modality: str, top: int = 10, **options: Any
    ) -> list[Match]:
        """Return the matches of one query of several images or features. See `search`."""
        features = self._get_features(images, modality)
        return self.search(features, modality, top, tracklets=[0] * len(features), **options)[0]

    def _get_features(self, inputs: Any, modality: str, boxes: Any = None) -> Tensor:
        """Return the features of images, or normalize `inputs` if it consists of features."""
        features = convert_features(inputs, self.channel_count) if boxes is None else None
        return self(inputs, modality, boxes=boxes) if features is None else features


def _split_chunks[T](items: Sequence[T]) -> list[tuple[T, ...]]:
    return list(itertools.batched(items, _CHUNK_SIZE, strict=False))


def _list_per_image(name: str, values: Any, image_count: int) -> list[Any]:
    if isinstance(values, str) or len(values) != image_count:
        raise MUCGError(f'{name} must be a list with one item for each of {image_count} images.')
    return values.tolist() if isinstance(values, np.ndarray | Tensor) else list(values)


def _build_entries(sources: list[Source], identities: Any) -> list[GalleryEntry]:
    check_limit(len(sources), MAX_IMAGES, 'gallery images')
    identities = [None] * len(sources) if identities is None else identities
    names = [
        '' if identity is None else normalize_identity(str(identity))
        for identity in _list_per_image('identities', identities, len(sources))
    ]
    return [
        GalleryEntry(source.frame, name, source.box)
        if isinstance(source, Crop)
        else GalleryEntry(source, name)
        for source, name in zip(sources, names, strict=True)
    ]


def _build_stored_entries(entries: list[GalleryEntry]) -> list[tuple[GalleryEntry, bytes | None]]:
    """Give each entry its absolute path, and a key of that path, its box and the file's content."""
    read_digest = lru_cache(1)(lambda path: compute_content_digest(Path(path).read_bytes()))
    stored_entries: list[tuple[GalleryEntry, bytes | None]] = []
    for entry in entries:
        path, key = '', None
        if isinstance(entry.source, str | os.PathLike):
            if not os.path.isfile(path := os.path.abspath(entry.source)):
                raise MUCGError(f'Cannot read the image {entry.source}: the file is missing')
            key = hashlib.sha256(f'{path} {entry.box} {read_digest(path)}'.encode()).digest()[:16]
        stored_entries.append((entry._replace(source=path), key))
    return stored_entries


def _average_tracklets(features: Tensor, tracklets: Any) -> tuple[Tensor, list[int]]:
    """Return the means and sizes. Normalizing would raise the scores, and the false accepts."""
    rows_by_key: dict[Hashable, list[int]] = {}
    for row, key in enumerate(_list_per_image('tracklets', tracklets, len(features))):
        rows_by_key.setdefault(key, []).append(row)
    means = [features[rows].mean(0) for rows in rows_by_key.values()]
    return torch.stack(means) if means else features, [*map(len, rows_by_key.values())]


def _select_threshold(
    gallery: Gallery, modality: str, threshold: float | None
) -> Callable[[int], float]:
    """Return a function from the image count of a query to its threshold."""
    is_same_modality = is_infrared(modality) == is_infrared(gallery.modality)
    if threshold is not None:
        require_in_range(-1, 1, threshold=threshold)
        return lambda _: threshold
    if not gallery.calibration:
        return lambda _: -math.inf
    if is_same_modality:
        raise MUCGError(
            f"The gallery's threshold does not hold for queries of its own modality, {modality}. "
            'Pass a threshold; -1 accepts every match.'
        )
    if gallery.calibration.added_count:
        warnings.warn(gallery.calibration.describe_additions(), stacklevel=3)
    return gallery.calibration.get_threshold
