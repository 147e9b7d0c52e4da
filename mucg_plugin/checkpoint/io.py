"""Reading and writing checkpoints. Unlike MMEngine's loader, reading never executes code."""

import io
import pickle
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from mmengine.runner import CheckpointLoader
from safetensors.torch import load_file

from mucg_plugin.checkpoint.schema import (
    FORMAT_VERSION,
    get_checkpoint_metadata,
    has_checkpoint_metadata,
)
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.file_io import check_format_version, write_atomically

# A prefix for `load_from`. Paths without it use MMEngine's loader, which other models rely on.
SAFE_SCHEME = 'mucg://'

_provided_checkpoints: dict[str, dict[str, Any]] = {}  # by path


class CorruptCheckpointError(MUCGError):
    """A weights file exists but cannot be read."""


def verify_checksums(path: str | Path) -> None:
    """Raise CorruptCheckpointError if a zip member fails its CRC, which `torch.load` ignores."""
    try:
        with zipfile.ZipFile(path) as archive:
            corrupt_member = archive.testzip()
    except Exception as error:  # a corrupt header raises many exception types
        raise CorruptCheckpointError(
            f'{path} is truncated or corrupt ({type(error).__name__}).'
        ) from error
    if corrupt_member is not None:
        raise CorruptCheckpointError(f'{path} is corrupt: {corrupt_member} fails its CRC check.')


def read_tensors(path: str | Path) -> dict[str, Any]:
    """Read a .pth or .safetensors file onto the CPU, without executing code.

    Raises:
        MUCGError: If the file is missing or does not contain a dict.
        CorruptCheckpointError: If it is unreadable, fails a CRC check or contains Python objects.
    """
    if not Path(path).is_file():
        raise MUCGError(f'The weights file {path} is missing.')
    is_safetensors = Path(path).suffix == '.safetensors'
    if not (is_safetensors or zipfile.is_zipfile(path)):
        raise CorruptCheckpointError(
            f'{path} is truncated, not a weights file, or in the format before PyTorch 1.6, '
            'which is not loaded for safety.'
        )
    if not is_safetensors:
        verify_checksums(path)
    try:
        content = load_file(path) if is_safetensors else torch.load(path, 'cpu', weights_only=True)
    except pickle.UnpicklingError as error:
        raise CorruptCheckpointError(
            f'{path} is corrupt, or contains Python objects, which are not loaded for safety.'
        ) from error
    except Exception as error:  # a corrupt file raises many exception types
        raise CorruptCheckpointError(
            f'{path} is truncated or not a weights file ({type(error).__name__}).'
        ) from error
    if not isinstance(content, dict):
        raise MUCGError(f'{path} contains a {type(content).__name__}, not a dict of weights.')
    return content


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Read a full or slim checkpoint of this plugin.

    Raises:
        MUCGError: As `read_tensors` does, or if the format or its version is not supported.
    """
    checkpoint = read_tensors(path)
    if not has_checkpoint_metadata(checkpoint):
        raise MUCGError(f'{path} is not a mucg_plugin checkpoint.')
    version = get_checkpoint_metadata(checkpoint).get('format_version')
    check_format_version(version, FORMAT_VERSION, path)
    checkpoint['meta'].pop('config', None)  # Runner.resume would execute it as Python
    return checkpoint


def write_checkpoint(checkpoint: dict[str, Any], path: str | Path) -> None:
    """Serialize `checkpoint` and replace `path` atomically."""
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    with buffer.getbuffer() as content:
        write_atomically(path, content)


def list_checkpoints(work_dir: str | Path) -> list[Path]:
    """Return the epoch_N.pth files of a run, oldest first."""
    paths = [path for path in Path(work_dir).glob('*.pth') if re.fullmatch(r'epoch_\d+', path.stem)]
    return sorted(paths, key=lambda path: int(path.stem.removeprefix('epoch_')))


@contextmanager
def provide_checkpoint(path: str, checkpoint: dict[str, Any]) -> Iterator[None]:
    """Give `checkpoint` to the first Runner that loads `path`, which then does not read the file.

    The reference is released on loading, so the content is freed if the caller keeps none.
    """
    _provided_checkpoints[path] = checkpoint
    del checkpoint
    try:
        yield
    finally:
        _provided_checkpoints.pop(path, None)


@CheckpointLoader.register_scheme(prefixes=SAFE_SCHEME)
def _load_for_runner(filename: str, map_location: Any = None) -> dict[str, Any]:
    path = filename.removeprefix(SAFE_SCHEME)
    return _provided_checkpoints.pop(path, None) or read_checkpoint(path)
