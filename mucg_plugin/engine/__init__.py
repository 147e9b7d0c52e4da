"""The training step, the optimizer constructor and the distributed wrapper."""

from mucg_plugin.engine.distributed import VIReIDDataParallel
from mucg_plugin.engine.optimizer import GroupedOptimWrapperConstructor

__all__ = ['GroupedOptimWrapperConstructor', 'VIReIDDataParallel']
