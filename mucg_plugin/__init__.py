"""Semi-supervised visible-infrared person re-identification for MMEngine and mmpretrain.

Importing the package registers its components in mmpretrain's registries.
"""

import warnings

with warnings.catch_warnings():
    warnings.filterwarnings('ignore', message='.*MultiScaleDeformableAttention')  # mmcv-lite
    from mucg_plugin import compat, datasets, engine, evaluation, hooks, models  # noqa: F401

from mucg_plugin.apis.config import changes_of, config_path
from mucg_plugin.apis.inferencer import VIReIDInferencer
from mucg_plugin.utils.errors import MUCGError

__version__ = '0.1.0'
__all__ = ['MUCGError', 'VIReIDInferencer', 'changes_of', 'config_path']
