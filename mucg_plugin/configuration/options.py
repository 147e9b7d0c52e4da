"""Config overrides from the command line."""

import copy
import difflib
import inspect
import re
from collections.abc import Mapping
from typing import Any

from mmengine import Config
from mmengine.runner import Runner
from mmengine.utils import import_modules_from_strings

from mucg_plugin.configuration.short_keys import SHORT_KEYS, ShortKeyExpander
from mucg_plugin.configuration.tree import get_value
from mucg_plugin.utils.errors import MUCGError, get_error_summary

_KNOWN_KEYS = {
    *SHORT_KEYS,
    *inspect.signature(Runner).parameters.keys() - {'cfg'},
    # MMEngine reads these from the config itself.
    *('activation_checkpointing', 'compile', 'efficient_conv_bn_eval'),
    *('custom_imports', 'model_wrapper_cfg', 'sync_bn'),
}


def apply_options(cfg: Config, options: Mapping[str, Any], expander: ShortKeyExpander) -> None:
    """Merge `options` into `cfg` as its last layer.

    Raises:
        MUCGError: If an option is unknown, would have no effect, or does not fit the config.
    """
    for key in options:
        _validate_top_level_key(cfg, key.partition('.')[0])
    original = copy.deepcopy(cfg)
    try:
        expander.merge_layer(cfg, options)
    except (TypeError, KeyError, AttributeError) as error:
        keys = [
            key
            for key, value in options.items()
            if not _can_merge(original, {key: value})
            or any(key.startswith(f'{k}.') for k in options)
        ]
        raise MUCGError(
            f'Cannot set {", ".join(keys or options)}: a parent key is not a dict, or a list '
            'index is out of range.'
        ) from error
    if (
        'val_dataloader.dataset.data_root' not in options
        and _validates_on_test_root(cfg)
        and original.get('val_dataloader')
        and not _validates_on_test_root(original)
    ):
        raise MUCGError(
            f'data_root={cfg.val_dataloader.dataset.data_root} would select checkpoints on the '
            'test split: also set val_dataloader.dataset.data_root.'
        )
    if any(key.startswith('custom_imports') for key in options):
        try:
            import_modules_from_strings(**cfg.custom_imports)
        except (ImportError, TypeError) as error:
            raise MUCGError(f'Invalid custom_imports: {get_error_summary(error)}') from error


def _validates_on_test_root(cfg: Config) -> bool:
    val_root, test_root = (
        get_value(cfg, f'{split}_dataloader.dataset.data_root') for split in ('val', 'test')
    )
    return get_value(cfg, 'val_dataloader.dataset.split') == 'test' and val_root == test_root


def _can_merge(cfg: Config, options: dict[str, Any]) -> bool:
    try:
        copy.deepcopy(cfg).merge_from_dict(copy.deepcopy(options))
    except TypeError, KeyError, AttributeError:
        return False
    return True


def _validate_top_level_key(cfg: Config, key: str) -> None:
    """Reject a key that MMEngine would add or replace without any effect, such as `sed`."""
    if key == 'launcher':
        raise MUCGError('launcher cannot be overridden: use --launcher.')
    if key in _KNOWN_KEYS:
        return
    if key not in cfg:
        similar = difflib.get_close_matches(key, sorted(_KNOWN_KEYS | set(cfg)), 1)
        hint = f' Did you mean {similar[0]}?' if similar else ''
        raise MUCGError(f'The config has no top-level key {key!r}.{hint}')
    variable_read = rf"""(?:_base_\.|(?<![\w./'"-])){re.escape(key)}\b(?!\s*=(?!=))"""
    if re.search(variable_read, re.sub(r'#.*', '', cfg.text)):
        raise MUCGError(
            f'{key} is a variable that the config file has already substituted: override the '
            'nested keys that use it.'
        )
