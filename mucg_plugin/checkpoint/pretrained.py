"""Loading pretrained backbone weights. Unlike MMEngine's loader, a key mismatch is an error."""

import inspect
import re
from typing import Any

from torch import Tensor, nn

from mucg_plugin.checkpoint.pretrained_files import read_pretrained_weights
from mucg_plugin.checkpoint.validation import validate_state_dict
from mucg_plugin.utils.errors import MUCGError, get_error_summary

_TIMM_PREFIX = 'hf://timm/'
_CLASSIFIER_PREFIXES = ('fc.', 'head.', 'head_dist.', 'classifier.', 'attn_pool.')
_WRAPPER_PREFIXES = re.compile(r'^((module|_orig_mod)\.)+')  # of DDP and torch.compile


def load_pretrained(network: nn.Module, checkpoint: str, prefix: str = '') -> None:
    """Load weights into `network` with its library's conversions, ignoring a classifier.

    Args:
        network: The module whose parameter names the file uses.
        checkpoint: See `read_pretrained_weights`.
        prefix: Only keys under this prefix are loaded, with the prefix removed. The default is
            `backbone`, if the file has such keys and the network has none.

    Raises:
        MUCGError: If the file is unavailable, or its converted keys or shapes differ from the
            network's.
    """
    source, expected = f'The pretrained weights {checkpoint}', network.state_dict()
    weights = _select_weights(read_pretrained_weights(checkpoint), prefix, network)

    def validate_converted(module: nn.Module, converted: dict[str, Tensor], *_: Any) -> None:
        for key in list(converted):
            if key not in expected and key.startswith(_CLASSIFIER_PREFIXES):
                del converted[key]
        for key, value in expected.items():
            if key.endswith('num_batches_tracked'):  # torchvision's V1 weights lack it
                converted.setdefault(key, value)
        validate_state_dict(expected, converted, source)

    # mmpretrain converts in hooks that precede this one, and timm in a function of each family.
    with network.register_load_state_dict_pre_hook(validate_converted):
        try:
            if convert := getattr(inspect.getmodule(type(network)), 'checkpoint_filter_fn', None):
                weights = convert(weights, network)
            network.load_state_dict(weights)
        except MUCGError:
            raise
        except Exception as error:  # a conversion assumes a file of its own family
            raise MUCGError(
                f'{source} do not match the model: {get_error_summary(error)}'
            ) from error


def find_normalization(network: nn.Module, checkpoint: str) -> dict[str, list[float]] | None:
    """Return the RGB `mean` and `std`, from 0 to 255, of a timm model, and None for other models.

    Weights named `hf://timm/<model>.<tag>` take precedence over the model's own tag.
    """
    pretrained_cfg: Any = getattr(network, 'pretrained_cfg', None)
    if pretrained_cfg is None:
        return None
    from timm.models import get_pretrained_cfg, is_model_pretrained

    name = checkpoint.removeprefix(_TIMM_PREFIX)
    if checkpoint.startswith(_TIMM_PREFIX) and is_model_pretrained(name):
        pretrained_cfg = vars(get_pretrained_cfg(name))
    return {key: [round(255 * x, 6) for x in pretrained_cfg[key]] for key in ('mean', 'std')}


def _select_weights(
    weights: dict[str, Tensor], prefix: str, network: nn.Module
) -> dict[str, Tensor]:
    weights = {_WRAPPER_PREFIXES.sub('', key): value for key, value in weights.items()}
    if prefix:
        prefix = _WRAPPER_PREFIXES.sub('', prefix.rstrip('.') + '.')
    elif not hasattr(network, 'backbone') and any(key.startswith('backbone.') for key in weights):
        prefix = 'backbone.'
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
