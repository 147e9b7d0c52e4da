"""Patches that the pinned OpenMMLab releases need on current Python and transformers."""

import importlib.util
import pkgutil

from mmpretrain.utils import dependency

# MMEngine 0.11.0rc3 and mmcv 2.0.1 detect `mmcv._ext` with `pkgutil.find_loader`, which Python 3.14
# removed. They only compare its result with None. Remove this once neither calls it.
vars(pkgutil).setdefault('find_loader', importlib.util.find_spec)

# With transformers and pycocotools installed, mmpretrain imports its multimodal models. They
# subclass names that later transformers releases removed, so importing mmpretrain.models fails.
if dependency.WITH_MULTIMODAL:
    try:
        from transformers.modeling_utils import apply_chunking_to_forward  # noqa: F401
    except ImportError:
        dependency.WITH_MULTIMODAL = False
