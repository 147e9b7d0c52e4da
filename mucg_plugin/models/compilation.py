"""Whether and how the training forward and backward pass is compiled."""

from collections.abc import Callable
from typing import Any

import torch
from mmengine.logging import MMLogger

from mucg_plugin.utils.errors import get_error_summary


def select_compile_options(
    setting: bool | dict | None,
    device: torch.device,
    accumulates_gradients: bool,
) -> dict[str, Any] | None:
    """Resolve `model.compile_stages` to arguments of `torch.compile`, or to None for eager mode."""
    if isinstance(setting, dict):
        return dict(setting)
    if not setting:
        return None
    # A CUDA graph overwrites its outputs, so gradients cannot be kept between replays.
    use_cuda_graphs = device.type == 'cuda' and not accumulates_gradients
    return {'dynamic': False, 'options': {'triton.cudagraphs': use_cuda_graphs}}


class CompiledFunction:
    """Calls `torch.compile(function, **options)`, or `function` if the compiler fails.

    Dynamo guards every Python value that the function reads, so a CUDA graph never replays a stale
    one. The compiler needs Triton and a C compiler, which many training hosts lack.
    """

    def __init__(self, function: Callable, options: dict[str, Any]) -> None:
        self._eager = function
        self._function = torch.compile(function, **options)

    def __call__(self, *args: Any) -> Any:
        try:
            return self._function(*args)
        except torch._dynamo.exc.ShortenTraceback as error:  # the base of all backend errors
            MMLogger.get_current_instance().warning(
                f'torch.compile failed, so training runs in eager mode: {get_error_summary(error)}'
            )
            self._function = self._eager
            return self._function(*args)
