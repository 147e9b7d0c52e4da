"""The settings that determine the result of training, and that a resumed run must keep."""

import json
from typing import Any

from mmengine import Config
from mmengine.dist import get_world_size

from mucg_plugin.checkpoint.comparison import (
    Differences,
    convert_to_json_types,
    find_differences,
    flatten_config,
)
from mucg_plugin.checkpoint.feature_settings import LOADING_OPTIONS, TEST_STRIPES_KEY
from mucg_plugin.checkpoint.input_files import compute_input_digests
from mucg_plugin.checkpoint.migration import list_later_hook_keys, parse_config_text
from mucg_plugin.checkpoint.schema import get_checkpoint_metadata
from mucg_plugin.configuration.tree import get_value

# The top-level keys that training reads, with the defaults that no class signature provides.
_SECTION_DEFAULTS: dict[str, Any] = {
    'activation_checkpointing': None,
    'auto_scale_lr': None,
    'custom_hooks': None,
    'data_preprocessor': None,
    'default_hooks': {
        'param_scheduler': {'type': 'ParamSchedulerHook'},
        'sampler_seed': {'type': 'DistSamplerSeedHook'},
    },
    'efficient_conv_bn_eval': None,
    'model': {'precision': 'auto'},
    'model_wrapper_cfg': None,
    'optim_wrapper': {'type': 'OptimWrapper'},
    'param_scheduler': None,
    'randomness': {'deterministic': False, 'diff_rank_seed': False},
    'sync_bn': None,
    'train_cfg': {'type': 'EpochBasedTrainLoop', 'by_epoch': True},
    'train_dataloader': {},
}
_IGNORED_KEYS = (
    *(f'model.backbone.{name}' for name in LOADING_OPTIONS),  # see describe_initial_weights
    *('model.compile_stages', 'model.num_classes', 'model.test_flip', TEST_STRIPES_KEY),
    'model_wrapper_cfg.find_unused_parameters',
    *(f'train_cfg.{n}' for n in ('dynamic_intervals', 'max_epochs', 'val_begin', 'val_interval')),
    *(f'train_dataloader.dataset.{name}' for name in ('cache_dir', 'camera_filter', 'data_root')),
    *(
        f'train_dataloader.{name}'
        for name in (
            'multiprocessing_context',
            'num_workers',
            'persistent_workers',
            'pin_memory',
            'prefetch_factor',
            'timeout',
        )
    ),
)
# Hooks that only log, validate or save.
_IGNORED_HOOK_TYPES = (
    'AtomicCheckpointHook',
    'CalibrationHook',  # `model.embedder` determines its effect
    'CheckpointHook',
    'CheckpointLoadingHook',
    'CheckpointMetaHook',
    'ConfigValidationHook',
    'DIMGMonitorHook',
    'EmptyCacheHook',
    'FinalEvaluationHook',
    *('HeadEpochHook', 'HeadStateHook'),  # `model.heads` determines their effect
    'IdentityOverlapHook',
    'IterTimerHook',
    'LoggerHook',
    'NumClassesHook',
    'ProfilerHook',
    'PseudoLabelStatsHook',
    'RuntimeInfoHook',
    'VisualizationHook',
    'WorkDirGuardHook',
)
# Dicts whose order matters: it is the order of execution, and of the optimizer's state.
_ORDERED_KEYS = ('model.data_preprocessor.augments', 'model.heads')


def encode_training_settings(cfg: Config) -> str:
    """Return the sections of `cfg` that training reads, and the number of ranks, as JSON."""
    sections = {key: value for key, value in cfg.to_dict().items() if key in _SECTION_DEFAULTS}
    return json.dumps(convert_to_json_types({**sections, 'world_size': get_world_size()}))


def describe_initial_weights(cfg: Config) -> dict[str, Any]:
    """Return `load_from` or the backbone's loading options, with a digest for each local file.

    The result has no key for a missing file, and is empty if `load_from` is a run to resume.
    """
    config = convert_to_json_types(cfg.to_dict())
    if config.get('load_from'):
        sources = {} if config.get('resume') else {'load_from': config['load_from']}
    else:
        backbone = config.get('model', {}).get('backbone', {})
        sources = flatten_config(
            {name: backbone[name] for name in LOADING_OPTIONS if name in backbone}, 'model.backbone'
        )
    digests = compute_input_digests(sources)
    return {key: value for key, value in (sources | digests).items() if digests.get(key, True)}


def find_training_differences(checkpoint: dict[str, Any], cfg: Config) -> Differences:
    """Return the differences between the checkpoint's run and `cfg` that can affect training."""
    metadata, current = get_checkpoint_metadata(checkpoint), encode_training_settings(cfg)
    current_settings, ignored_keys = json.loads(current), list(_IGNORED_KEYS)
    if 'settings' in metadata:
        saved_settings = json.loads(metadata['settings'])
        differences = _find_order_differences(saved_settings, current_settings)
    else:  # the text has sorted keys, and no number of ranks
        saved_settings, differences = parse_config_text(checkpoint['meta'].get('cfg', '')), {}
        ignored_keys += ['world_size', *list_later_hook_keys(current_settings)]
    if not ('model' in saved_settings and 'model' in current_settings):
        return {}  # a Runner that is built from objects has no config
    saved_settings, current_settings = map(_normalize_settings, (saved_settings, current_settings))
    saved_settings['randomness']['seed'] = checkpoint['meta'].get('seed')
    if current_settings['randomness'].get('seed') is None:  # the Runner restores the saved seed
        ignored_keys.append('randomness.seed')
    differences |= find_differences(saved_settings, current_settings, ignored_keys)
    if 'initial_weights' in metadata:
        differences |= _find_initial_weights_differences(metadata['initial_weights'], cfg)
    return differences


def list_ordered_names(config: dict[str, Any]) -> dict[str, list[str]]:
    """Return the names of the enabled augmentations and heads in their order, by dotted key."""
    return {
        key: [name for name, component in _get_section(config, key).items() if component]
        for key in _ORDERED_KEYS
    }


def restore_key_order(cfg: Config, checkpoint: dict[str, Any]) -> None:
    """Undo, in place, the sorting of augmentations and heads by MMEngine's config dump."""
    saved_settings = json.loads(get_checkpoint_metadata(checkpoint).get('settings', '{}'))
    for key in _ORDERED_KEYS:
        components = _get_section(cfg, key)
        if list(components) == sorted(components):
            for name in _get_section(saved_settings, key):
                if name in components:
                    components[name] = components.pop(name)


def _get_section(config: Any, key: str) -> Any:
    return get_value(config, key) or {}


def _find_order_differences(saved: dict[str, Any], current: dict[str, Any]) -> Differences:
    saved_names = list_ordered_names(saved)
    return {
        key: (saved_names[key], names)
        for key, names in list_ordered_names(current).items()
        if names != saved_names[key] and set(names) == set(saved_names[key])
    }


def _find_initial_weights_differences(saved: dict[str, Any], cfg: Config) -> Differences:
    """Compare what `cfg` names. It may omit the initial weights, which are not read again."""
    current, differences = describe_initial_weights(cfg), {}
    if 'load_from' in saved and 'load_from' not in current:
        return {}
    for key, value in current.items():
        # `init_cfg=None` contradicts any key that the checkpoint has under `init_cfg`.
        nested = {name: item for name, item in saved.items() if name.startswith(f'{key}.')}
        if (saved_value := nested or saved.get(key)) != value:
            differences[key] = saved_value, value
    return differences


def _normalize_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Give equivalent spellings one form, and remove the hooks that cannot affect training."""
    settings: dict[str, Any] = {'world_size': config.get('world_size')}
    for key, default in _SECTION_DEFAULTS.items():
        value = config.get(key) or None
        settings[key] = value if default is None else {**default, **(value or {})}
    if isinstance(settings['param_scheduler'], dict):
        settings['param_scheduler'] = [settings['param_scheduler']]
    if not get_value(settings, 'auto_scale_lr.enable'):
        settings['auto_scale_lr'] = None
    settings['default_hooks'] = {
        name: hook for name, hook in settings['default_hooks'].items() if _affects_training(hook)
    }
    settings['custom_hooks'] = list(filter(_affects_training, settings['custom_hooks'] or []))
    # The labels themselves are compared with the image list, so their file may move.
    dataset = _get_section(settings, 'train_dataloader.dataset')
    dataset['infrared_labels'] = bool(dataset.get('infrared_labels'))
    return settings


def _affects_training(hook: Any) -> bool:
    type_name = hook.get('type') if isinstance(hook, dict) else hook
    return bool(hook) and str(type_name).rpartition('.')[2] not in _IGNORED_HOOK_TYPES
