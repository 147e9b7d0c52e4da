"""Config lookup, loading and command-line overrides."""

import copy
import runpy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine import Config, DictAction
from mmengine.registry import DefaultScope
from mmpretrain.registry import DATASETS

from mucg_plugin.configuration.build_errors import report_build_errors
from mucg_plugin.configuration.options import apply_options
from mucg_plugin.configuration.short_keys import SHORT_KEYS, ShortKeyExpander
from mucg_plugin.configuration.tree import get_value
from mucg_plugin.configuration.validation import validate_config
from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.utils.errors import MUCGError, get_error_summary

_PACKAGE_DIR = Path(__file__).resolve().parents[1]
# The configs are inside the package in a wheel, and next to it in a checkout.
CONFIG_DIR = (
    _PACKAGE_DIR / 'configs'
    if (_PACKAGE_DIR / 'configs').is_dir()
    else _PACKAGE_DIR.parent / 'configs'
)
_PATH_KEYS = (
    *('data_root', '_dir', 'load_from', 'checkpoint', 'infrared_labels', '_file'),
    'path_pattern',
)


def config_path(name: str) -> str:
    """Return the path of a shipped config, such as 'mucg_sysu' or 'ward/mucg', for `_base_`.

    Raises:
        MUCGError: If no shipped config has this name.
    """
    path = CONFIG_DIR / f'{name.removesuffix(".py")}.py'
    if not path.is_file():
        raise MUCGError(
            f'{name} is neither a config file nor a shipped config; see `mucg configs`.'
        )
    return str(path)


def changes_of(config: str, options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return a config's own assignments, to apply them to another parent.

    If the config inherits a shipped method other than MUCG, that method's changes to MUCG are
    included. `options` are applied last.
    """
    path = Path(_resolve_config_path(config)).resolve()
    _read_config(str(path))  # reports its errors, and runs its custom_imports
    try:
        namespace = runpy.run_path(str(path))
    except AttributeError as error:
        raise MUCGError(
            f'{path} reads values from its _base_, so it cannot be applied to another parent.'
        ) from error
    changes = {name: value for name, value in namespace.items() if not name.startswith('_')}
    bases = namespace.get('_base_', [])
    for base in [bases] if isinstance(bases, str) else bases:
        base_path = (path.parent / base).resolve()
        if base_path.parent == CONFIG_DIR / '_base_/methods' and base_path.stem != 'mucg':
            method = Config(changes_of(str(base_path)))
            method.merge_from_dict(changes)
            changes = method.to_dict()
    merged = Config(changes)
    merged.merge_from_dict(dict(options or {}))
    return merged.to_dict()


def list_configs() -> None:
    """Print the names of the shipped configs."""
    names = (path.relative_to(CONFIG_DIR).with_suffix('') for path in CONFIG_DIR.rglob('*.py'))
    print('\n'.join(sorted(name.as_posix() for name in names if name.parts[0] != '_base_')))


def load_config(config: str, options: Mapping[str, Any] | None = None, **keys: Any) -> Config:
    """Load a config and apply overrides.

    Args:
        config: A file, a shipped name, or `parent+child`, which applies `changes_of(child)` to
            the parent, for example to run an ablation on another dataset.
        options: Overrides by dotted key.
        **keys: Top-level overrides, which replace those in `options`. None values are ignored.

    Raises:
        MUCGError: If the config is unreadable, or a key is unknown, invalid or unsupported.
    """
    options = dict(options or {})
    for key, value in keys.items():
        if value is None:
            continue
        if key in SHORT_KEYS and str(options.get(key, value)) != str(value):
            raise MUCGError(f'{key} is given twice, as {value} and as {options[key]}.')
        options[key] = value
    parent, *children = [config] if Path(config).is_file() else config.split('+')
    expander = ShortKeyExpander()
    with expander.intercept_file_merges():
        cfg = _read_config(_resolve_config_path(parent))
    expander.merge_layer(cfg, {})  # MMEngine reads a lazy-import config without its merge function
    for child in children:
        try:
            expander.merge_layer(cfg, changes_of(child))
        except TypeError as error:
            raise MUCGError(f'Cannot apply {child}: {get_error_summary(error)}') from error
    cfg.setdefault('work_dir', str(Path('work_dirs', get_run_name(config))))
    apply_options(cfg, options, expander)
    for key in SHORT_KEYS:
        cfg.pop(key, None)
    if cfg.get('val_cfg') is not None:
        cfg.val_dataloader = _complete_val_dataloader(cfg)
    validate_config(cfg)
    return cfg


def parse_options(pairs: Sequence[str]) -> dict[str, Any]:
    """Parse KEY=VALUE pairs like MMEngine's --cfg-options, but keep paths verbatim."""
    options = {}
    for pair in pairs:
        key, separator, text = pair.partition('=')
        if not (key and separator):
            raise MUCGError(f'Expected KEY=VALUE, found {pair!r}.')
        # MMEngine's parser drops spaces and splits at commas, which would corrupt a path.
        is_constant = text == 'None' or text.lower() in ('true', 'false')
        is_path = key.endswith(_PATH_KEYS) and not is_constant
        options[key] = text if is_path else DictAction._parse_iterable(text)
    return options


def get_run_name(config: str) -> str:
    """Return a run name: 'configs/ward/mucg.py+ablations/dimg' becomes 'ward_mucg+dimg'."""
    parent, *children = map(Path, [config] if Path(config).is_file() else config.split('+'))
    prefix = 'ward_' if parent.parent.name == 'ward' else ''
    return prefix + '+'.join(path.name.removesuffix('.py') for path in (parent, *children))


def build_dataset(cfg: Config, split: str) -> VIReIDDataset:
    """Build the config's 'train', 'val' or 'test' dataset. No image is opened.

    Without `val_dataloader`, 'val' is that split of the training dataset.
    """
    key = f'{split}_dataloader'
    if not (loader := _complete_val_dataloader(cfg) if split == 'val' else cfg.get(key)):
        raise MUCGError(f'The config must set {key}.')
    with DefaultScope.overwrite_default_scope(cfg.default_scope), report_build_errors(cfg, key):
        return DATASETS.build(loader['dataset'])


def _complete_val_dataloader(cfg: Config) -> Any:
    """Return `val_dataloader`. Unless it has a dataset type, it overrides a default.

    The default is the test loader, with the 'val' split of the training dataset.
    """
    loader, dataset = cfg.get('val_dataloader'), get_value(cfg, 'train_dataloader.dataset')
    inputs = dataset, cfg.get('test_dataloader'), loader or {}
    if get_value(loader, 'dataset.type') or not all(isinstance(x, Mapping) for x in inputs):
        return loader
    dataset = {k: v for k, v in dataset.items() if k not in ('pipeline', 'infrared_labels')}
    default = {**cfg.test_dataloader, 'dataset': {**dataset, 'split': 'val'}}
    completed = Config({'loader': copy.deepcopy(default)})
    completed.merge_from_dict({'loader': loader or {}})
    return completed.loader


def _resolve_config_path(name: str) -> str:
    return name if Path(name).is_file() else config_path(name)


def _read_config(path: str) -> Config:
    # `custom_imports` must find modules in the config's directory.
    directory = Path(path).resolve().parent
    if not directory.is_relative_to(CONFIG_DIR) and str(directory) not in sys.path:
        sys.path.append(str(directory))
    try:
        return Config.fromfile(path)
    except Exception as error:  # a config file executes arbitrary code
        raise MUCGError(
            f'Cannot read the config {path}: {get_error_summary(error.__cause__ or error)}'
        ) from error
