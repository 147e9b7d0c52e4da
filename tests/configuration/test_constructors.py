from fractions import Fraction

import pytest
from mmengine.hooks import IterTimerHook
from mmpretrain.registry import HOOKS, MODELS

from mucg_plugin.configuration.constructors import collect_parameters, find_class


class Base:
    def __init__(self, size=1, scale=2): ...


class Forwarding(Base):
    def __init__(self, size=3, **kwargs): ...


class Closed(Base):
    def __init__(self, size=4): ...


@pytest.mark.parametrize('allow_import', [False, True])
@pytest.mark.parametrize('component_type', ['IterTimerHook', IterTimerHook])
def test_class_of_parent_registry_is_found(component_type, allow_import):
    assert find_class({'type': component_type}, HOOKS, allow_import=allow_import) is IterTimerHook


@pytest.mark.parametrize('component', [None, {}, {'type': 3}, {'type': 'IterTimerHook'}])
def test_component_without_registered_type_has_no_class(component):
    assert find_class(component, MODELS) is None


@pytest.mark.parametrize(('allow_import', 'expected'), [(False, None), (True, Fraction)])
def test_module_path_is_resolved_only_with_allow_import(allow_import, expected):
    assert find_class({'type': 'fractions.Fraction'}, MODELS, allow_import=allow_import) is expected


@pytest.mark.parametrize(
    ('receiver', 'expected'), [(Forwarding, {'size': 3, 'scale': 2}), (Closed, {'size': 4})]
)
def test_base_parameters_are_collected_only_through_kwargs(receiver, expected):
    parameters = collect_parameters(receiver).values()
    assert {p.name: p.default for p in parameters if p.default is not p.empty} == expected
