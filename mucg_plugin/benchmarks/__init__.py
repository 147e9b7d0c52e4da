"""`mucg benchmark`: the time of each operation, compared with a baseline implementation."""

from mucg_plugin.benchmarks.harness import run_benchmarks

__all__ = ['run_benchmarks']
