"""Access to a nested config by dotted key."""

from collections.abc import Iterator, Mapping
from typing import Any


def get_value(tree: Any, key: str, default: Any = None) -> Any:
    """Return the value at the dotted `key` of a Config or nested dict, or `default` if absent."""
    for name in key.split('.'):
        if not hasattr(tree, 'get') or name not in tree:
            return default
        tree = tree[name]
    return tree


def iterate_dicts(value: Any, key: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield each dict in `value`, which is at `key`, with its dotted key. `value` is included."""
    if isinstance(value, Mapping):
        yield key, value
        for name, item in value.items():
            yield from iterate_dicts(item, f'{key}.{name}')
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from iterate_dicts(item, f'{key}.{index}')
