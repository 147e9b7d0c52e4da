"""Lookup of the classes that configs name, and of their constructors' parameters."""

import inspect
from collections.abc import Callable
from typing import Any

from mmengine.registry import Registry
from mmpretrain import registry

from mucg_plugin.configuration.tree import get_value

_COMPONENT_REGISTRIES = (
    registry.MODELS,
    registry.HOOKS,
    registry.DATASETS,
    registry.DATA_SAMPLERS,
    registry.TRANSFORMS,
    registry.OPTIMIZERS,
    registry.OPTIM_WRAPPERS,
    registry.PARAM_SCHEDULERS,
)


def find_class(component: Any, *registries: Registry, allow_import: bool = False) -> Any:
    """Return the class that the `type` of the config dict `component` names, or None.

    Args:
        registries: The registries to search, with their parents. Defaults to those of all
            components of a run.
        allow_import: Also resolve names such as `package.Class`, by importing their module. It
            must be False for a config that comes from a checkpoint.
    """
    found = name = get_value(component, 'type')
    if isinstance(name, str):
        registries = registries or _COMPONENT_REGISTRIES
        if allow_import:
            candidates = (node.get(name) for node in registries)
        else:
            nodes = (node for child in registries for node in (child, child.parent))
            candidates = (node.module_dict.get(name.removeprefix('mmpretrain.')) for node in nodes)
        found = next(filter(None, candidates), None)
    return found if inspect.isclass(found) else None


def collect_parameters(receiver: Callable) -> dict[str, inspect.Parameter]:
    """Return the parameters of a function or a constructor, by name.

    A constructor with `**kwargs` also has the parameters of its base classes.
    """
    functions: list[Any] = [receiver]
    if inspect.isclass(receiver):
        functions = [vars(base).get('__init__') for base in receiver.__mro__]
    parameters: dict[str, inspect.Parameter] = {}
    for function in filter(inspect.isfunction, functions):
        try:
            declared = inspect.signature(function).parameters
        except NameError:  # an annotation uses a name that is imported only under TYPE_CHECKING
            break
        parameters = {**declared, **parameters}
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in declared.values()):
            break
    return parameters
