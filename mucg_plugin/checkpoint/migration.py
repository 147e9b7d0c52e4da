"""Reads checkpoints that lack optional keys: `settings` and `stage_count`."""

import ast
import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from mucg_plugin.checkpoint.schema import get_checkpoint_metadata
from mucg_plugin.configuration.constructors import find_class
from mucg_plugin.models.stage_adapters import TimmAdapter, ViTAdapter
from mucg_plugin.models.two_stream import TwoStreamBackbone
from mucg_plugin.utils.errors import MUCGError

_RENAMED_TYPES = {
    'BatchChannelCopy': 'BatchChannelAugmentation',
    'BatchErase': 'BatchRandomErasing',
    'BatchShift': 'BatchRandomCrop',
    'DataBindingHook': 'NumClassesHook',
    'DrawnFigures': 'SyntheticVIReID',
    'InfraredScanHook': 'InfraredInferenceHook',
    'LabelHealthHook': 'PseudoLabelStatsHook',
    'ResultsHook': 'FinalEvaluationHook',
    'RunRecordHook': 'CheckpointMetaHook',
    'StrangerRejectionHook': 'OpenSetRejectionHook',
    'SyncBuffersHook': 'AverageBuffersHook',
}
# The plugin's hooks that affect training and that such a config could contain.
_COMPARABLE_HOOK_TYPES = (
    'AverageBuffersHook',
    'ClusterLabelingHook',
    'GMMConfidenceHook',
    'InfraredInferenceHook',
    'NeighborVotingHook',
    'OTLabelingHook',
    'OpenSetRejectionHook',
    'StepSeedHook',
)


def parse_config_text(text: str) -> dict[str, Any]:
    """Parse MMEngine's `pretty_text` without executing it, and update the type names.

    An expression that is not a literal becomes its source text. Invalid syntax gives no settings.
    """
    try:
        statements = ast.parse(text).body
    except SyntaxError:
        return {}
    config = {}
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                config[name] = _parse_value(value)
    return config


def list_later_hook_keys(cfg: Mapping[str, Any]) -> list[str]:
    """Return the keys of the plugin's hooks in `cfg` that such a config could not contain."""
    keys = []
    for name, hook in (cfg.get('default_hooks') or {}).items():
        hook_class = find_class(hook)
        is_builtin = hook_class and hook_class.__module__.startswith('mucg_plugin.')
        if is_builtin and hook_class.__name__ not in _COMPARABLE_HOOK_TYPES:
            keys.append(f'default_hooks.{name}')
    return keys


def migrate_unsplit_checkpoint(
    checkpoint: dict[str, Any],
    backbone: TwoStreamBackbone,
    initial_weights: Mapping[str, Tensor],
    is_resuming: bool,
) -> None:
    """Keep only the encoder of a checkpoint whose backbone was trained as one stage, but is split.

    Its neck and heads read other feature maps, so `initial_weights` replace them, in place. In a
    checkpoint without `stage_count`, timm models and VisionTransformer have one stage.

    Raises:
        MUCGError: If `is_resuming`, and the checkpoint has another number of stages.
    """
    default = 1 if isinstance(backbone.adapter, TimmAdapter | ViTAdapter) else backbone.stage_count
    saved_count = get_checkpoint_metadata(checkpoint).get('stage_count', default)
    if saved_count != 1 or backbone.stage_count == 1:
        return
    if is_resuming:
        raise MUCGError(
            f'Cannot resume: the backbone has {backbone.stage_count} stages, but was trained as 1. '
            'Fine-tune the checkpoint with load_from, in another --work-dir.'
        )
    checkpoint['state_dict'].update(
        {
            key: value
            for key, value in initial_weights.items()
            if 'encoder' not in key.split('.')[:3]
        }
    )


def _parse_value(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id='dict'), args=[mapping], keywords=[]):
            return _parse_value(mapping)
        case ast.Call(func=ast.Name(id='dict'), args=[], keywords=keywords):
            return _rename_type({keyword.arg: _parse_value(keyword.value) for keyword in keywords})
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return _rename_type({str(_parse_value(k)): _parse_value(v) for k, v in pairs if k})
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_parse_value(item) for item in items]
        case ast.Constant(value=value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(value) | float(value))):
            return -value
        case ast.Name(id='inf'):
            return math.inf
    return ast.unparse(node)


def _rename_type(component: dict[Any, Any]) -> dict[Any, Any]:
    if new_name := _RENAMED_TYPES.get(str(component.get('type'))):
        component['type'] = new_name
    return component
