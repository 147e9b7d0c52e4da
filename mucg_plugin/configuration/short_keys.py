"""Top-level keys that set nested ones, such as `seed` for `randomness.seed`.

A config is a sequence of layers: each file after its bases, and the command line last. A later
layer overrides an earlier one. Within one layer, a nested key overrides the short key.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mmengine import Config

from mucg_plugin.configuration.tree import get_value
from mucg_plugin.utils.errors import MUCGError

_DATASETS = tuple(f'{split}_dataloader.dataset' for split in ('train', 'val', 'test'))
# Each short key, and the dicts in which it sets the key of the same name.
SHORT_KEYS = {
    **dict.fromkeys(('data_root', 'trial', 'image_size', 'cache_dir'), _DATASETS),
    **dict.fromkeys(('path_pattern', 'infrared_cameras', 'camera_filter'), _DATASETS),
    'val_fraction': _DATASETS[:2],
    'infrared_labels': ('train_dataloader.dataset',),
    'seed': ('randomness',),
    # MMEngine reads the top-level key only in a config without `model_wrapper_cfg`.
    'find_unused_parameters': ('model_wrapper_cfg',),
}


class ShortKeyExpander:
    """Expands the short keys of one config, layer by layer."""

    def __init__(self) -> None:
        self._expanded_names: set[str] = set()
        self._inherited: dict[str, dict[str, Any]] = {}  # each target after the previous layer

    @contextmanager
    def intercept_file_merges(self) -> Iterator[None]:
        """Expand each file that `Config.fromfile` reads in this context.

        MMEngine exposes a file's own assignments only as an argument of its merge function.
        """
        merge = Config._merge_a_into_b

        def merge_and_expand(layer: dict, base: dict) -> dict:
            Config._merge_a_into_b = staticmethod(merge)  # for its recursive calls
            merged = merge(layer, base)
            self.expand_layer(layer, merged)
            Config._merge_a_into_b = staticmethod(merge_and_expand)
            return merged

        Config._merge_a_into_b = staticmethod(merge_and_expand)
        try:
            yield
        finally:
            Config._merge_a_into_b = staticmethod(merge)

    def merge_layer(self, cfg: Config, options: Mapping[str, Any]) -> None:
        """Merge `options`, whose keys may be dotted, into `cfg` as its next layer."""
        layer = Config()
        layer.merge_from_dict(copy.deepcopy(dict(options)))
        cfg.merge_from_dict(copy.deepcopy(dict(options)))
        self.expand_layer(layer, cfg)

    def expand_layer(self, layer: Any, merged: Any) -> None:
        """Apply the short keys of `layer` to `merged`, its merge with all earlier layers.

        Raises:
            MUCGError: If the layer overrides every target of a short key with another value.
        """
        for name in SHORT_KEYS:
            if name in layer:
                self._expanded_names.discard(name)
            targets = _find_targets(merged, name)
            # A base file without targets leaves its short key to the file that inherits it.
            if name not in merged or not targets:
                continue
            value, is_new = _normalize_value(name, merged[name]), name not in self._expanded_names
            for key, target in targets.items():
                if name not in target or (
                    is_new and not self._is_assigned(layer, key, name, target)
                ):
                    target[name] = value
            if is_new:
                _require_matching_target(merged, name, 'Remove or rename one of them.')
            self._expanded_names.add(name)
        for name in SHORT_KEYS:
            self._inherited |= {key: dict(d) for key, d in _find_targets(merged, name).items()}

    def _is_assigned(self, layer: Any, key: str, name: str, target: Mapping[str, Any]) -> bool:
        """Return whether `layer` sets `name` in the dict at `key`, which is now `target`."""
        assignments = get_value(layer, key) or {}
        if name in assignments:
            # `val_dataloader = _base_.test_dataloader` copies inherited values.
            return 'type' not in assignments or assignments not in self._inherited.values()
        # `_base_.randomness.seed = 1` changes an inherited value in place.
        return key in self._inherited and target[name] != self._inherited[key].get(name)


def validate_short_keys(cfg: Config) -> None:
    """Raise `MUCGError` on a short key that was not expanded, which a Runner would ignore."""
    for name in SHORT_KEYS:
        if cfg.get(name):
            _require_matching_target(
                cfg, name, 'Only the mucg commands expand short keys: set the nested key.'
            )


def _find_targets(cfg: Any, name: str) -> dict[str, Any]:
    targets = {key: get_value(cfg, key) for key in SHORT_KEYS[name]}
    return {key: target for key, target in targets.items() if isinstance(target, dict)}


def _normalize_value(name: str, value: Any) -> Any:
    if name in ('data_root', 'cache_dir') and value not in (None, False):
        return str(value)
    return tuple(value) if isinstance(value, list) else value


def _require_matching_target(cfg: Any, name: str, advice: str) -> None:
    values = {key: target.get(name) for key, target in _find_targets(cfg, name).items()}
    if values and _normalize_value(name, cfg[name]) not in (
        _normalize_value(name, value) for value in values.values()
    ):
        assignments = ' and '.join(f'{key}.{name}={value!r}' for key, value in values.items())
        raise MUCGError(f'{name}={cfg[name]!r} conflicts with {assignments}. {advice}')
