"""Converts an exception from a build step to one line that names the config key."""

import re
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.hooks import EMAHook
from mmengine.registry import build_from_cfg, build_scheduler_from_cfg
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS

from mucg_plugin.configuration.constructors import find_class
from mucg_plugin.configuration.tree import get_value, iterate_dicts
from mucg_plugin.utils.errors import MUCGError, get_error_summary, require_integer

# The Runner's methods that build something, and the key that each one reads.
_KEY_BY_BUILD_METHOD = {
    'setup_env': 'env_cfg',
    'set_randomness': 'randomness',
    'build_log_processor': 'log_processor',
    'build_logger': 'log_level',
    'build_visualizer': 'visualizer',
    'build_model': 'model',
    'wrap_model': 'model_wrapper_cfg',
    '_init_model_weights': 'model.backbone.init_cfg',
    'register_default_hooks': 'default_hooks',
    'register_custom_hooks': 'custom_hooks',
    'build_optim_wrapper': 'optim_wrapper',
    'scale_lr': 'auto_scale_lr',
    '_check_scheduler_cfg': 'param_scheduler',
    'build_param_scheduler': 'param_scheduler',
    **{f'build_{split}_loop': f'{split}_cfg' for split in ('train', 'val', 'test')},
}
_REGISTRY_FUNCTIONS = (build_from_cfg.__code__, build_scheduler_from_cfg.__code__)
_LIBRARY_DIRECTORIES = (
    *(sysconfig.get_path(name) for name in ('stdlib', 'purelib')),
    str(Path(__file__).parents[1]),
)


def build_reporting_runner(cfg: Config) -> Runner:
    """Return `Runner.from_cfg(cfg)`, with `report_build_errors` around each of its build steps.

    The Runner builds the loops, optimizer and schedulers on first use. An exception from the
    training or test loop itself is not converted.
    """
    with report_build_errors(cfg):
        runner = Runner.from_cfg(cfg)
    for name in _KEY_BY_BUILD_METHOD:
        setattr(runner, name, report_build_errors(cfg)(getattr(runner, name)))
    for hook in runner.hooks:
        if isinstance(hook, EMAHook):
            _report_ema_errors(cfg, hook)
    return runner


def _report_ema_errors(cfg: Config, hook: EMAHook) -> None:
    """Convert the errors of `hook`, which uses its arguments only once the run starts."""
    keys = (
        key
        for section in ('default_hooks', 'custom_hooks')
        for key, component in iterate_dicts(cfg.get(section), section)
        if find_class(component, HOOKS, allow_import=True) is type(hook)
    )
    key = next(keys, 'custom_hooks')
    with report_build_errors(cfg, key):  # MMEngine divides by it in the second training step
        require_integer(1, interval=hook.ema_cfg.get('interval', 1))
    for name in ('before_run', 'before_train'):
        setattr(hook, name, report_build_errors(cfg, key)(getattr(hook, name)))


@contextmanager
def report_build_errors(cfg: Config, key: str = '') -> Iterator[None]:
    """Raise an exception from building a part of `cfg` as a `MUCGError` that names that part.

    Args:
        cfg: The whole config.
        key: The part that is built, if no method of the Runner determines it.
    """
    try:
        yield
    except OSError:
        raise
    except MUCGError as error:
        key = _find_failed_key(cfg, error, key)
        if key.startswith(('model', 'default_hooks', 'custom_hooks')) and 'model.' not in str(
            error
        ):
            error.args = (f'{key}: {error}',)
        raise
    except Exception as error:  # constructors reject values with any exception type
        raise MUCGError(_describe_error(cfg, error, _find_failed_key(cfg, error, key))) from error


def _find_failed_key(cfg: Config, error: Exception, key: str) -> str:
    """Return the key of the innermost part of `cfg` that was being built when `error` occurred."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        owner, _, method = frame.f_code.co_qualname.partition('.')
        if owner == 'Runner' and method in _KEY_BY_BUILD_METHOD:
            key = _KEY_BY_BUILD_METHOD[method]
        elif owner == 'Runner' and method in ('build_dataloader', 'build_evaluator'):
            key = f'{key.partition("_")[0]}_{method.removeprefix("build_")}'
        elif frame.f_code in _REGISTRY_FUNCTIONS and key:
            key = _find_component_key(cfg, key, frame.f_locals['cfg'])
    return key


def _find_component_key(cfg: Config, key: str, component: Any) -> str:
    """Return the key under `key` whose dict is most like `component`, a modified copy of it."""
    if not isinstance(component, Mapping):
        return key
    match_counts = {
        candidate: sum(name in component and component[name] == value for name, value in d.items())
        for candidate, d in iterate_dicts(get_value(cfg, key), key)
        if d.get('type') == component.get('type')
    }
    return max(
        (k for k in match_counts if match_counts[k]), key=match_counts.__getitem__, default=key
    )


def _describe_error(cfg: Config, error: Exception, key: str) -> str:
    origin = traceback.extract_tb(error.__traceback__)[-1]
    if isinstance(error, KeyError) and error.args:  # str() would add quotes
        reason = str(error.args[0]).partition('\n')[0].partition(' Please check')[0]
    else:
        reason = get_error_summary(error) if error.args else f'failed `{origin.line}`'
    if not origin.filename.startswith(_LIBRARY_DIRECTORIES):
        reason += f' ({type(error).__name__} at {origin.filename}:{origin.lineno})'
    section = key.partition('.')[0]
    component = dict(iterate_dicts(cfg.get(section), section)).get(key, {})
    arguments = {name: value for name, value in component.items() if not isinstance(value, Mapping)}
    # Prefer the argument that the message quotes, then any in the message or the failed statement.
    for words in (
        re.findall(r"'(\w+)'", reason)[:1],
        re.findall(r'\w+', reason),
        re.findall(r'\w+', origin.line or ''),
    ):
        if suspects := [f'{key}.{n}={value!r}' for n, value in arguments.items() if n in words]:
            return f'Invalid {" or ".join(suspects)}: {reason}'
    summary = ', '.join(f'{name}={value!r}' for name, value in arguments.items())
    return f'Invalid {key or "config"}{f" ({summary})" if summary else ""}: {reason}'
