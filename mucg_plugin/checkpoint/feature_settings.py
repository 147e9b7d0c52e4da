"""The settings that determine a checkpoint's features: its encoder and its preprocessing."""

from collections.abc import Mapping
from typing import Any

from mmengine import Config
from mmpretrain.models.backbones.base_backbone import BaseBackbone
from mmpretrain.registry import MODELS

from mucg_plugin.checkpoint.comparison import (
    Differences,
    fill_defaults,
    find_differences,
    flatten_config,
    format_differences,
)
from mucg_plugin.checkpoint.schema import FeatureSettings, get_checkpoint_metadata
from mucg_plugin.configuration.constructors import find_class
from mucg_plugin.utils.errors import MUCGError

# Backbone options that would load other files or access the network.
LOADING_OPTIONS = (
    'init_cfg',
    'pretrained',
    'checkpoint_path',
    'pretrained_cfg',
    'pretrained_cfg_overlay',
)
# Backbone options that have no effect in eval mode.
_TRAINING_OPTIONS = (
    'drop_path_rate',
    'drop_rate',
    'frozen_stages',
    'norm_eval',
    'with_cp',
    'zero_init_residual',
)
# The only setting that may differ from the checkpoint's. Results list it as a test-time option.
TEST_STRIPES_KEY = 'model.embedder.test_stripes'


def find_feature_differences(saved: FeatureSettings, current: FeatureSettings) -> Differences:
    """Return the differences that can change the features, by config key."""

    def build_config(settings: FeatureSettings) -> dict[str, Any]:
        normalization = dict(settings['preprocessing'])
        return {
            'image_size': normalization.pop('image_size'),
            'model': {**settings['encoder'], 'data_preprocessor': normalization},
        }

    ignored_keys = [f'model.backbone.{name}' for name in (*LOADING_OPTIONS, *_TRAINING_OPTIONS)]
    return find_differences(build_config(saved), build_config(current), ignored_keys)


def reject_feature_differences(differences: Differences) -> None:
    """Raise MUCGError if `differences` has a key other than TEST_STRIPES_KEY."""
    if rejected := {key: values for key, values in differences.items() if key != TEST_STRIPES_KEY}:
        raise MUCGError(f'The checkpoint does not match the model: {format_differences(rejected)}.')


def apply_feature_settings(
    cfg: Config,
    checkpoint: dict[str, Any],
    source: str,
    split: str,
    options: Mapping[str, Any] | None,
) -> None:
    """Give `cfg` the checkpoint's encoder and preprocessing, and remove its neck.

    Args:
        cfg: The config of a command that extracts features. It is changed in place.
        checkpoint: The content of the checkpoint.
        source: Its path, for error messages.
        split: The split whose images the command embeds.
        options: The command-line overrides that `cfg` contains.

    Raises:
        MUCGError: If `options` contradict the checkpoint, or its settings are not safe to build.
    """
    saved, model = get_checkpoint_metadata(checkpoint), cfg.model
    dataset = cfg[f'{split}_dataloader'].dataset
    cfg.pop('image_size', None)  # the dataset has its value
    default_preprocessor = cfg.pop('data_preprocessor', None) or {'type': 'VIReIDDataPreprocessor'}
    model.data_preprocessor = model.get('data_preprocessor') or default_preprocessor
    preprocessor = fill_defaults(model.data_preprocessor)
    current: Any = {
        'encoder': {
            'backbone': model.backbone,
            'embedder': model.embedder,
            'separate_stems': model.get('separate_stems', True),
        },
        'preprocessing': {
            'image_size': fill_defaults(dataset).get('image_size'),
            **{n: preprocessor.get(n) or saved['preprocessing'][n] for n in ('mean', 'std')},
        },
    }
    differences = find_feature_differences(saved, current)
    encoder = current['encoder']  # an encoder that the config describes needs no safety check
    if any(
        key.startswith(('model.backbone', 'model.embedder')) and key != TEST_STRIPES_KEY
        for key in differences
    ):
        encoder = sanitize_settings(saved['encoder'], source)
    explicit_keys = [
        f'model.{key}'
        if key.startswith('data_preprocessor')
        else key.removeprefix(f'{split}_dataloader.dataset.')
        for key in flatten_config(options or {})
    ]
    reject_feature_differences(
        {
            key: values
            for key, values in differences.items()
            if any(_keys_overlap(key, explicit_key) for explicit_key in explicit_keys)
        }
    )
    # The config's `test_stripes` takes precedence only if the config sets it.
    test_stripes = model.embedder.get(
        'test_stripes', saved['encoder']['embedder'].get('test_stripes')
    )
    model.embedder = encoder['embedder']
    if test_stripes is not None:
        model.embedder.test_stripes = test_stripes
    model.backbone = encoder['backbone']
    model.separate_stems = bool(saved['encoder']['separate_stems'])
    model.neck = None  # it is unused in inference, and may name a stage that the backbone lacks
    model.data_preprocessor.mean = list(map(float, saved['preprocessing']['mean']))
    model.data_preprocessor.std = list(map(float, saved['preprocessing']['std']))
    dataset.image_size = tuple(map(int, saved['preprocessing']['image_size']))
    if 'model.type' not in explicit_keys:
        _match_network_count(cfg, checkpoint)


def sanitize_settings(settings: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Remove the loading options, and raise MUCGError on a type that is not registered.

    The registry would otherwise import and call any dotted name that the checkpoint contains.
    """

    def check_types(value: Any) -> None:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            is_unregistered = key in ('type', 'norm_layer') and not _find_model_class(item)
            # MMEngine writes keys to its config dump without escaping them.
            is_invalid_key = isinstance(key, str) and not key.isidentifier()
            if is_unregistered or is_invalid_key or key == '_scope_':
                raise MUCGError(
                    f'{source} has {key}={item!r}, which is not a registered model component.'
                )
            if isinstance(item, dict | list | tuple):
                check_types(item)

    backbone = {k: v for k, v in settings['backbone'].items() if k not in LOADING_OPTIONS}
    settings = {**settings, 'backbone': backbone}
    check_types(settings)
    backbone_class = _find_model_class(backbone['type'])
    is_builtin = backbone_class.__module__.startswith('mmpretrain.models.backbones')
    if not (is_builtin or issubclass(backbone_class, BaseBackbone)) or ':' in backbone.get(
        'model_name', ''
    ):
        raise MUCGError(f'{source} has type={backbone["type"]!r}, which is not a local backbone.')
    return settings


def _find_model_class(name: Any) -> Any:
    return find_class({'type': name}, MODELS)


def _keys_overlap(first: str, second: str) -> bool:
    """Return whether one dotted key equals or contains the other."""
    return all(a == b for a, b in zip(first.split('.'), second.split('.'), strict=False))


def _match_network_count(cfg: Config, checkpoint: dict[str, Any]) -> None:
    """Switch between the two built-in model types, if the checkpoint is of the other one."""
    is_co_teaching = any(key.startswith('networks.') for key in checkpoint['state_dict'])
    if cfg.model.type == ('VIReIDModel' if is_co_teaching else 'CoTeachingModel'):
        cfg.model.type = 'CoTeachingModel' if is_co_teaching else 'VIReIDModel'
        if cfg.get('train_dataloader'):
            cfg.train_dataloader.batch_sampler.type = (
                'CoTeachingBatchSampler' if is_co_teaching else 'IdentityBatchSampler'
            )
