"""Comparison of configs by meaning: an omitted argument equals its default, a tuple a list."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from mucg_plugin.configuration.constructors import collect_parameters, find_class

# The saved and the current value, by dotted key.
type Differences = dict[str, tuple[Any, Any]]

_PLAIN_TYPES = bool | int | float | str | tuple | list | dict | None


def convert_to_json_types(value: Any) -> Any:
    """Return a deep copy in which tuples are lists, and classes and other objects are strings."""
    return json.loads(json.dumps(value, default=lambda item: getattr(item, '__name__', str(item))))


def fill_defaults(component: Mapping[str, Any]) -> dict[str, Any]:
    """Return `component` with the default arguments of its registered `type`, if it has one."""
    if not (component_class := find_class(component)):
        return dict(component)
    defaults = {
        name: parameter.default
        for name, parameter in collect_parameters(component_class).items()
        if isinstance(parameter.default, _PLAIN_TYPES)
    }
    name = convert_to_json_types(component['type']).removeprefix('mmpretrain.')
    return {**convert_to_json_types(defaults), **component, 'type': name}


def find_differences(saved: Any, current: Any, ignored_keys: Collection[str] = ()) -> Differences:
    """Compare two nested configs, except at the dotted `ignored_keys`. A missing value is None."""

    def compare(old: Any, new: Any, key: str) -> Iterator[tuple[str, tuple[Any, Any]]]:
        if key in ignored_keys:
            return
        if _is_component_list(old) and _is_component_list(new):
            old, new = dict(enumerate(old)), dict(enumerate(new))
        if isinstance(old, dict) and isinstance(new, dict):
            filled = fill_defaults(old), fill_defaults(new)
            if filled[0].get('type') == filled[1].get('type'):
                old, new = filled
            for name in old | new:
                yield from compare(old.get(name), new.get(name), f'{key}.{name}'.lstrip('.'))
        elif old != new and not all(value in (None, [], {}) for value in (old, new)):
            yield key, (old, new)

    return dict(compare(convert_to_json_types(saved), convert_to_json_types(current), ''))


def format_differences(differences: Differences) -> str:
    """Return one line that names each key with both of its values."""
    return '; '.join(
        f'{key}={current!r}, but the checkpoint has {saved!r}'
        for key, (saved, current) in differences.items()
    )


def flatten_config(value: Any, key: str = '') -> dict[str, Any]:
    """Return the leaves of nested dicts and lists of dicts, by dotted key."""
    if not (isinstance(value, Mapping) or _is_component_list(value)):
        return {key: value}
    leaves: dict[str, Any] = {}
    for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        leaves |= flatten_config(item, f'{key}.{name}'.lstrip('.'))
    return leaves


def _is_component_list(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)
