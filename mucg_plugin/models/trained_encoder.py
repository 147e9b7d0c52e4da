"""A trained encoder, built from a checkpoint without a config."""

from collections import defaultdict
from typing import Any

from mmengine.model import BaseModule
from mmengine.registry import DefaultScope
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mucg_plugin.checkpoint.feature_settings import sanitize_settings
from mucg_plugin.checkpoint.fingerprint import compute_fingerprint
from mucg_plugin.checkpoint.io import read_checkpoint
from mucg_plugin.checkpoint.schema import get_checkpoint_metadata, is_feature_key
from mucg_plugin.checkpoint.validation import validate_state_dict
from mucg_plugin.models.encoder import VIReIDEncoder, concatenate_features
from mucg_plugin.models.two_stream import match_infrared_stems
from mucg_plugin.structures.image_record import is_infrared


@MODELS.register_module()
class TrainedVIReIDEncoder(BaseModule):
    """A trained encoder that other mmpretrain models can use as their backbone.

    Args:
        checkpoint: The path of a full or slim checkpoint.
        modality: The default modality of the images: 'visible' or 'infrared'.
        precision: As for VIReIDModel.

    Raises:
        MUCGError: If the checkpoint is invalid, or names a type that is not registered.
    """

    def __init__(self, checkpoint: str, modality: str = 'visible', precision: str = 'auto') -> None:
        super().__init__()
        content = read_checkpoint(checkpoint)
        self.modality = modality
        metadata = get_checkpoint_metadata(content)
        self.preprocessing = metadata['preprocessing']
        self.fingerprint, self.trained_on = compute_fingerprint(content), metadata['trained_on']
        settings = sanitize_settings(metadata['encoder'], checkpoint)
        weights: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in content['state_dict'].items():
            if is_feature_key(key, metadata):
                network_prefix, _, name = key.partition('encoder.')
                weights[network_prefix][name] = value
        self.encoders = nn.ModuleList()
        for state_dict in weights.values():
            with DefaultScope.overwrite_default_scope('mmpretrain'):
                encoder = VIReIDEncoder(**settings, precision=precision)
            match_infrared_stems(encoder, state_dict)
            validate_state_dict(encoder.state_dict(), state_dict, f'The weights in {checkpoint}')
            encoder.load_state_dict(state_dict)
            self.encoders.append(encoder)

    def init_weights(self) -> None:
        """Keep the trained weights."""

    def forward(self, images: Tensor, modality: str | None = None) -> tuple[Tensor]:
        """Map normalized (batch, 3, height, width) images to a 1-tuple of (batch, dimension)."""
        num_visible = 0 if is_infrared(modality or self.modality) else None
        return (concatenate_features([encoder(images, num_visible) for encoder in self.encoders]),)

    def to_inference_mode(self) -> TrainedVIReIDEncoder:
        """Fuse batch norm, freeze the weights and set eval mode, in place and irreversibly."""
        encoders: Any = self.eval().encoders
        self.encoders = nn.ModuleList(encoder.to_inference_mode() for encoder in encoders)
        return self.requires_grad_(False)
