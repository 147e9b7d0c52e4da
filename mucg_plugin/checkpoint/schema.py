"""The content of `checkpoint['mucg']`.

Every key here is stored in users' files. A change needs a new FORMAT_VERSION and a migration,
unless it adds an optional key.
"""

import json
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from torch import Tensor

from mucg_plugin.structures.image_record import ImageRecord
from mucg_plugin.structures.pseudo_labels import PseudoLabels, TopScores

FORMAT_VERSION = 1
_SLIM_KEYS = (
    'format_version',
    'trained_on',
    'encoder',
    'preprocessing',
    'test_network_count',
    'validation',
)


class TrainingMetadata(TypedDict):
    """One training run that the weights have been through."""

    name: str  # the dataset class
    root: str
    trial: NotRequired[int]  # RegDB only
    camera_filter: NotRequired[bool]  # custom datasets only
    people: list[str]  # the training identities, in class order
    digests: list[str]  # of all training images; older files have one per identity
    infrared_labels_used: int


class ValidationMetadata(TypedDict):
    """The state of `save_best` and early stopping. See selection.py."""

    settings: str  # JSON, by dotted key
    people: list[str]  # the validation identities
    image_list_digest: str  # of the paths, modalities, identities and cameras
    image_digests: str  # space-separated
    history: dict[int, dict[str, float]]  # the metrics by epoch
    best_epochs: dict[str, int]  # by metric of `save_best`, in its order


class EncoderSettings(TypedDict):
    """Arguments of VIReIDEncoder."""

    backbone: dict[str, Any]
    embedder: dict[str, Any]
    separate_stems: bool


class PreprocessingSettings(TypedDict):
    """How the training images were resized and normalized."""

    image_size: list[int]  # height, width
    mean: list[float]  # per RGB channel, from 0 to 255
    std: list[float]


class PseudoLabelState(TypedDict):
    """One network's pseudo-labels, with one entry per infrared training image."""

    labels: Tensor
    confidence: Tensor
    descriptor_scores: NotRequired[dict[str, Tensor]]  # the fields of TopScores


class FeatureSettings(TypedDict):
    """What determines the features of an image, apart from the weights."""

    encoder: EncoderSettings
    preprocessing: PreprocessingSettings


class CheckpointMetadata(FeatureSettings):
    """The value of `checkpoint['mucg']`. A slim checkpoint lacks `images` and the keys after it."""

    format_version: int
    trained_on: list[TrainingMetadata]  # oldest first
    test_network_count: NotRequired[int]  # how many networks give the feature; all if absent
    validation: NotRequired[ValidationMetadata]  # if a hook or a scheduler monitors a metric
    images: NotRequired[str]  # see encode_image_list
    pseudo_labels: NotRequired[list[PseudoLabelState]]  # one per network
    image_digests: NotRequired[str]  # space-separated, in the order of `images`
    stage_count: NotRequired[int]  # of the backbone; see migrate_unsplit_checkpoint
    camera_indices: NotRequired[str]  # likewise
    settings: NotRequired[str]  # see encode_training_settings; `meta['cfg']` is used if absent
    initial_weights: NotRequired[dict[str, Any]]  # see describe_initial_weights
    anchor_weights: NotRequired[dict[str, Tensor]]  # see WeightAnchorHook


def get_checkpoint_metadata(checkpoint: dict[str, Any]) -> CheckpointMetadata:
    """Return the plugin's part of a checkpoint."""
    return checkpoint['mucg']


def set_checkpoint_metadata(checkpoint: dict[str, Any], metadata: CheckpointMetadata) -> None:
    """Store the plugin's part in a checkpoint."""
    checkpoint['mucg'] = metadata


def has_checkpoint_metadata(checkpoint: dict[str, Any]) -> bool:
    """Return whether the plugin wrote `checkpoint`."""
    return isinstance(checkpoint.get('mucg'), dict) and 'state_dict' in checkpoint


def is_feature_key(key: str, metadata: CheckpointMetadata) -> bool:
    """Return whether a state dict key is in an encoder that contributes to the test feature."""
    match key.split('.'):
        case ['networks', index, 'encoder', *_]:
            return (
                'test_network_count' not in metadata or int(index) < metadata['test_network_count']
            )
        case names:
            return 'encoder' in names[:3]


def build_slim_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Keep the encoder, and the training identities, which testing checks for overlap."""
    metadata, weights = get_checkpoint_metadata(checkpoint), checkpoint['state_dict']
    return {
        'meta': {'epoch': checkpoint['meta']['epoch']},
        'mucg': {key: value for key, value in metadata.items() if key in _SLIM_KEYS},
        'state_dict': {
            key: value for key, value in weights.items() if is_feature_key(key, metadata)
        },
    }


def encode_pseudo_labels(state: PseudoLabels) -> PseudoLabelState:
    """Return the part of `state` that a resumed run needs."""
    saved = PseudoLabelState(labels=state.labels, confidence=state.confidence)
    if state.descriptor_scores is not None:
        saved['descriptor_scores'] = state.descriptor_scores._asdict()
    return saved


def decode_pseudo_labels(saved: PseudoLabelState, state: PseudoLabels) -> None:
    """Invert `encode_pseudo_labels`, into `state`."""
    state.labels, state.confidence = saved['labels'].cpu(), saved['confidence'].cpu()
    if scores := saved.get('descriptor_scores'):
        state.descriptor_scores = TopScores(scores['values'].cpu(), scores['classes'].cpu())


def encode_image_list(records: Sequence[ImageRecord]) -> str:
    """Encode records as one JSON string: the restricted unpickler is slow on many objects."""
    return json.dumps([(record.path, record.is_infrared, record.identity) for record in records])


def decode_image_list(text: str) -> list[ImageRecord]:
    """Invert `encode_image_list`."""
    return [
        ImageRecord(path=path, is_infrared=is_infrared, identity=identity)
        for path, is_infrared, identity in json.loads(text)
    ]
