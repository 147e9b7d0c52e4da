"""The feature file: an .npz with the arrays `paths` and `features`."""

import io
import unicodedata
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from torch import Tensor

from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.errors import MUCGError, get_error_summary
from mucg_plugin.utils.file_io import check_format_version, write_atomically
from mucg_plugin.utils.output_guard import Output, check_outputs

FORMAT_VERSION = 1


def save_features(
    path: str | Path, paths: Sequence[str], features: Tensor, test_time_options: Sequence[str] = ()
) -> None:
    """Write (images, channels) `features` and their image `paths` to `path`, atomically.

    Raises:
        MUCGError: If `path` exists and is not a feature file that this function wrote.
    """
    check_outputs([Output(path, output_kinds.FEATURES)])
    buffer = io.BytesIO()
    np.savez(
        buffer,
        format_version=FORMAT_VERSION,
        paths=np.array(paths),
        features=features.cpu().numpy(),
        extras=np.array(test_time_options, str),
    )
    write_atomically(path, buffer.getvalue())


def load_features(path: str | Path) -> tuple[list[str], Tensor, list[str]]:
    """Return the image paths, their (images, channels) features and the test-time options.

    Raises:
        MUCGError: If the file is unreadable, has a newer format, or its arrays do not match.
    """
    try:
        with open(path, 'rb') as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            version = file.get('format_version', FORMAT_VERSION)  # third-party files have none
            check_format_version(int(version), FORMAT_VERSION, path)
            paths, features = file['paths'], file['features']
            test_time_options = np.ravel(file.get('extras', [])).tolist()
    except (OSError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise MUCGError(
            f'Cannot read {path} as an .npz with the arrays "paths" (strings) and "features" '
            f'(numbers): {get_error_summary(error)}'
        ) from error
    if (
        paths.dtype.kind not in 'US'
        or features.dtype.kind not in 'fiu'
        or features.ndim != 2
        or not features.size
        or paths.shape != features.shape[:1]
    ):
        raise MUCGError(
            f'{path} must contain one feature vector per path, but "paths" is {paths.dtype} '
            f'{paths.shape} and "features" is {features.dtype} {features.shape}.'
        )
    names = np.char.decode(paths, 'utf-8') if paths.dtype.kind == 'S' else paths
    return (
        names.tolist(),
        torch.from_numpy(features.astype(np.float32, copy=False)),
        test_time_options,
    )


def load_features_by_path(path: str | Path, image_paths: Sequence[str]) -> tuple[Tensor, list[str]]:
    """Return the features of `image_paths`, in that order, and the file's test-time options.

    Raises:
        MUCGError: If the file is invalid, or an image has no feature or two different ones.
    """
    stored_paths, features, test_time_options = load_features(path)
    # An exact match is preferred: two files may differ only in what the normalization removes.
    requested = set(image_paths)
    requested_by_normalized = {_normalize_path(name): name for name in image_paths}
    path_to_index: dict[str, int] = {}
    for index, name in enumerate(stored_paths):
        if name not in requested:
            name = requested_by_normalized.get(_normalize_path(name), name)
        first = path_to_index.setdefault(name, index)
        if first != index and name in requested and not features[first].equal(features[index]):
            raise MUCGError(f'{path} has two different features for {name}.')
    if missing := [name for name in image_paths if name not in path_to_index]:
        raise MUCGError(
            f'{path} is missing {len(missing):,} of the {len(image_paths):,} test images, first '
            f'{missing[0]}. Paths must be relative to data_root; paths[0] is {stored_paths[0]}.'
        )
    return features[[path_to_index[name] for name in image_paths]], test_time_options


def _normalize_path(path: str) -> str:
    return unicodedata.normalize('NFC', str(PurePosixPath(path.strip().replace('\\', '/'))))
