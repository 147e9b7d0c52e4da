"""The fingerprint of a model, which gallery files store."""

import hashlib
import json
from typing import Any

import torch

from mucg_plugin.checkpoint.schema import get_checkpoint_metadata, is_feature_key


def compute_fingerprint(checkpoint: dict[str, Any]) -> str:
    """Hash what determines the features. A checkpoint and its slim export give the same result."""
    metadata = get_checkpoint_metadata(checkpoint)
    settings = [metadata['encoder'], metadata['preprocessing']]
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
    for key, value in sorted(checkpoint['state_dict'].items()):
        if is_feature_key(key, metadata):
            digest.update(value.flatten().view(torch.uint8).numpy(force=True))
    return digest.hexdigest()[:16]
