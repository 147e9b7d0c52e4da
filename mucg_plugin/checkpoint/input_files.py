"""Content digests of the weights and label files that a config names."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mucg_plugin.checkpoint.comparison import flatten_config
from mucg_plugin.checkpoint.io import SAFE_SCHEME

# The last component of the config keys whose value may be the path of an input file.
_INPUT_FILE_NAMES = (
    'checkpoint',
    'checkpoint_path',
    'file',
    'infrared_labels',
    'load_from',
    'pretrained',
)


def compute_input_digests(config: Mapping[str, Any]) -> dict[str, str | None]:
    """Return the SHA-256 of each local input file by dotted key, or None if the file is missing."""
    digests: dict[str, str | None] = {}
    for key, value in flatten_config(config).items():
        if key.rpartition('.')[2] not in _INPUT_FILE_NAMES or not isinstance(value, str | Path):
            continue
        location = str(value).removeprefix(SAFE_SCHEME)
        if (path := Path(location).expanduser()).is_file():
            with path.open('rb') as file:
                digests[key] = f'sha256:{hashlib.file_digest(file, "sha256").hexdigest()[:16]}'
        elif '://' not in location:
            digests[key] = None
    return digests
