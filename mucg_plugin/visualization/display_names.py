"""The names of configs, options, protocols and metrics in tables and figures."""

import re
from collections.abc import Mapping
from typing import Any

# By the stem of a shipped config, without its dataset.
METHOD_NAMES = {
    'mucg': 'MUCG',
    'mucg_plus': 'MUCG+',
    'otla': 'OTLA',
    'dpis': 'DPIS',
    'supervised': 'Supervised',
    'visible_only': 'Visible only',
    'untrained': 'Untrained descriptor',
    'dinov2_small': 'DINOv2-small',
    'no_modules': 'No modules',
    'dimg': 'DIMG',
    'dimg_mcl': 'DIMG + MCL',
    'wil': 'WIL',
    'wil_mcl': 'WIL + MCL',
    'dimg_wil_mcl': 'DIMG + WIL + MCL',
    'wil_minus': 'WIL-',
    'mcl_minus': 'MCL-',
    **{f'dimg_stage{stage}': f'DIMG after stage {stage}' for stage in (1, 2, 3, 4)},
}
_SCORE_NAMES = {
    'ir2vis': 'Infrared to visible',
    'vis2ir': 'Visible to infrared',
    'all': 'All search',
    'indoor': 'Indoor search',
    **{f'rank{rank}': f'Rank-{rank}' for rank in (1, 10, 20)},
}
_DATASET_SUFFIX = re.compile(r'_(custom|demo|llcm|regdb|sysu)$')
_OPTION_PREFIX = re.compile(r'^(model\.(heads\.)?|train_cfg\.|optim_wrapper\.)')


def get_method_name(shipped_name: str) -> str:
    """Return 'MUCG+' for 'mucg_plus_sysu' or 'ward/mucg_plus'. An unknown name is unchanged."""
    stem = _DATASET_SUFFIX.sub('', shipped_name.rpartition('/')[2])
    return METHOD_NAMES.get(stem, shipped_name)


def get_score_name(name: str) -> str:
    """Return the heading of a protocol or a metric. An unknown name is unchanged."""
    return _SCORE_NAMES.get(name, name)


def format_option_key(key: str) -> str:
    """Return 'MCL loss weight' for 'model.heads.mcl.loss_weight'."""
    words = re.split(r'[._]', _OPTION_PREFIX.sub('', key))
    return ' '.join(word.upper() if word in ('dimg', 'mcl', 'wil') else word for word in words)


def format_row_name(method_name: str, options: Mapping[str, Any]) -> str:
    """Return a name such as 'MUCG, MCL loss weight = 5'."""
    assignments = (f'{format_option_key(key)} = {value}' for key, value in options.items())
    return ', '.join([method_name, *assignments])
