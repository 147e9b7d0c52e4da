"""Datasets of noise images, with the layouts and approximate sizes of the public datasets."""

import io
import itertools
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.io import savemat

from mucg_plugin.datasets.annotations import ANNOTATIONS_FILE, COLUMNS
from mucg_plugin.structures.image_record import MODALITIES
from mucg_plugin.utils.file_io import write_csv


def write_sysu(
    root: Path, train_identities: int = 395, test_identities: int = 96, images_per_camera: int = 20
) -> None:
    """Write a SYSU-MM01 layout. Each identity is in three visible cameras."""
    identities = range(1, train_identities + test_identities + 1)
    for split, split_identities in (
        ('test', identities[:test_identities]),
        ('val', identities[-1:]),
        ('train', identities[test_identities:-1]),
    ):
        _write_lines(root / f'exp/{split}_id.txt', [','.join(map(str, split_identities))])
    rng, paths, permutations = np.random.default_rng(0), [], np.empty((6, 1), object)
    for camera in range(1, 7):
        permutations[camera - 1, 0] = camera_permutations = np.empty((len(identities), 1), object)
        for identity in identities:
            is_absent = camera == (1, 2, 4, 5)[identity % 4] or (
                camera == 6 and identity > test_identities and identity % 2
            )
            numbers = np.arange(1, 1 if is_absent else images_per_camera + 1)
            camera_permutations[identity - 1, 0] = rng.permuted(np.tile(numbers, (10, 1)), axis=1)
            paths += [f'cam{camera}/{identity:04d}/{number:04d}.jpg' for number in numbers]
    savemat(root / 'exp/rand_perm_cam.mat', {'rand_perm_cam': permutations})
    _write_images(root, paths, 'JPEG', (100, 250))


def write_regdb(root: Path, identity_count: int = 412, images_per_camera: int = 10) -> None:
    """Write a RegDB layout with its ten splits."""

    def list_paths(directory: str, identity: int) -> list[str]:
        return [
            f'{directory}/{identity}/{directory[0].lower()}_{n:05d}_{identity}.bmp'
            for n in range(images_per_camera)
        ]

    for trial, directory in itertools.product(range(1, 11), ('Visible', 'Thermal')):
        halves = np.array_split(np.random.default_rng(trial).permutation(identity_count) + 1, 2)
        for split, identities in zip(('train', 'test'), halves, strict=True):
            lines = [
                f'{path} {label}'
                for label, identity in enumerate(sorted(identities.tolist()))
                for path in list_paths(directory, identity)
            ]
            _write_lines(root / f'idx/{split}_{directory.lower()}_{trial}.txt', lines)
    keys = itertools.product(('Visible', 'Thermal'), range(1, identity_count + 1))
    _write_images(root, [path for key in keys for path in list_paths(*key)], 'BMP', (64, 128))


def write_llcm(
    root: Path, train_identities: int = 713, test_identities: int = 351, images_per_camera: int = 11
) -> None:
    """Write an LLCM layout. Each identity is in two cameras of each modality."""
    identities = range(train_identities + test_identities)
    _write_lines(root / 'idx/test_id.txt', [','.join(map(str, identities[train_identities:]))])
    rng, paths = np.random.default_rng(0), []
    for modality in ('vis', 'nir'):
        lines = []
        for identity in identities:
            is_train = identity < train_identities
            for camera, frame in itertools.product(
                rng.choice((1, 2, 4, 5, 6, 7, 8, 9), 2, False), range(images_per_camera)
            ):
                directory = modality if is_train else f'test_{modality}/cam{camera}'
                paths.append(
                    f'{directory}/{identity:04d}/{identity:04d}_c{camera:02d}_f{frame}_{modality}.jpg'
                )
                if is_train:
                    lines.append(f'{paths[-1]} {identity}')
        _write_lines(root / f'idx/train_{modality}.txt', lines)
    _write_images(root, paths, 'JPEG', (100, 250))


def write_annotations(root: Path, row_count: int) -> None:
    """Write an annotations file with 100 rows per identity, but no images."""
    lines = (
        (
            f'images/{n}.jpg',
            MODALITIES[n % 4 == 0],
            'test' if n // 100 % 5 == 0 else 'train',
            n // 100,
        )
        for n in range(row_count)
    )
    write_csv(root / ANNOTATIONS_FILE, [COLUMNS, *lines])


# Full size for a GPU. For a CPU, about two batches of each split.
DEVICE_SIZED_SYSU = 'device_sized/sysu'
WRITERS: dict[str, Callable[[Path], None]] = {
    DEVICE_SIZED_SYSU: (
        write_sysu
        if torch.cuda.is_available()
        else partial(write_sysu, train_identities=10, test_identities=3, images_per_camera=2)
    ),
    'sysu': write_sysu,
    'regdb': write_regdb,
    'llcm': write_llcm,
}


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text('\n'.join(lines) + '\n')


def _write_images(root: Path, paths: list[str], file_format: str, size: tuple[int, int]) -> None:
    rng, encoded_images = np.random.default_rng(0), []
    for _ in range(min(len(paths), 257)):
        buffer = io.BytesIO()
        Image.fromarray(rng.integers(0, 256, (24, 10, 3), np.uint8)).resize(size).save(
            buffer, file_format
        )
        encoded_images.append(buffer.getvalue())
    for path, content in zip(paths, itertools.cycle(encoded_images)):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
