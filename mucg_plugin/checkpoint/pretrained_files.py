"""Locating and reading the weights files of other libraries, without executing their content."""

import shlex
import sys
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch
from mmengine.runner.checkpoint import get_torchvision_models
from torch import Tensor
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from mucg_plugin.checkpoint.io import read_tensors, verify_checksums
from mucg_plugin.utils.errors import MUCGError, get_error_summary

_CONVERSION_SCRIPT = (
    'import sys, torch; '
    'data = torch.load(sys.argv[1], "cpu", weights_only=False); '
    'data = data.get("state_dict", data.get("model", data)) if isinstance(data, dict) else data; '
    'data = data if isinstance(data, dict) else data.state_dict(); '
    'torch.save({k: v for k, v in data.items() if torch.is_tensor(v)}, open(sys.argv[2], "xb"))'
)


class _SkippedObject:
    """Replaces each class and function that a pickle names, so that none is imported or called."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def read_pretrained_weights(checkpoint: str) -> dict[str, Tensor]:
    """Return the tensors at the top level of a weights file, or under `state_dict` or `model`.

    Args:
        checkpoint: A file path, an HTTP(S) URL, `hf://owner/model` or `torchvision://model`.

    Raises:
        MUCGError: If the file is unavailable, or cannot be read without executing code.
    """
    path = _resolve_path(checkpoint)
    is_pickle = path.is_file() and path.suffix != '.safetensors'
    content = _read_pickled_weights(path) if is_pickle else read_tensors(path)
    return {str(key): value for key, value in content.items() if isinstance(value, Tensor)}


def _read_pickled_weights(path: Path) -> dict[Any, Any]:
    if not zipfile.is_zipfile(path):  # PyTorch's restricted unpickler reads no other format
        raise MUCGError(
            f'{path} is truncated, not a weights file, or in the format before PyTorch 1.6, which '
            f'is not loaded for safety. {_describe_conversion(path)}'
        )
    verify_checksums(path)
    try:
        names = get_unsafe_globals_in_checkpoint(path)
        with safe_globals([(_SkippedObject, name) for name in names]):
            content = torch.load(path, 'cpu', weights_only=True)
        return dict(content.get('state_dict', content.get('model', content)))
    except Exception as error:  # the type depends on the content
        raise MUCGError(
            f'{path} is not a dict of weights, or contains Python objects, which are not loaded '
            f'for safety. {_describe_conversion(path)}'
        ) from error


def _describe_conversion(path: Path) -> str:
    output_path = f'{path.stem}_tensors.pth'
    command = shlex.join([sys.executable, '-c', _CONVERSION_SCRIPT, str(path), output_path])
    return f'If you trust it to run code, convert it to {output_path}: {command}'


def _resolve_path(checkpoint: str) -> Path:
    scheme, separator, name = checkpoint.partition('://')
    if not separator:
        return Path(checkpoint).expanduser()
    key = 'model.backbone.init_cfg.checkpoint'
    if scheme not in ('hf', 'http', 'https', 'torchvision'):
        raise MUCGError(
            f'{key}={checkpoint!r} must be a path, or start with hf://, torchvision:// or https://.'
        )
    url = get_torchvision_models().get(name) if scheme == 'torchvision' else checkpoint
    if url is None:
        raise MUCGError(f'{key}={checkpoint!r} is not a torchvision model, such as resnet50.')
    try:
        return _download_from_hub(name) if scheme == 'hf' else _download_url(url)
    except Exception as error:  # the clients raise many exception types
        raise MUCGError(
            f'Cannot download {checkpoint}: {get_error_summary(error)} '
            f'To use a local file, set {key}.'
        ) from error


def _download_from_hub(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    location = repository, 'model.safetensors'
    cached = try_to_load_from_cache(*location)  # compute nodes often have no network
    return Path(cached if isinstance(cached, str) else hf_hub_download(*location))


def _download_url(url: str) -> Path:
    """Return the file in the cache that torchvision and MMEngine use, and download it if absent."""
    path = Path(torch.hub.get_dir(), 'checkpoints', Path(urlparse(url).path).name)
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path), progress=sys.stderr.isatty())
    return path
