from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from support import assert_cli_error, run_cli

from mucg_plugin.benchmarks import harness
from mucg_plugin.benchmarks.cases import BenchmarkCase


@pytest.fixture
def run_case(monkeypatch):
    """Run `mucg benchmark` on one case in threads, with the given times in call order."""

    def run(case, times):
        monkeypatch.setenv('TORCHINDUCTOR_CACHE_DIR', '')  # restored after the test
        monkeypatch.setattr(harness, 'CASES', {'example': case})
        monkeypatch.setattr(harness, '_workloads', [])
        monkeypatch.setattr(harness, '_start_process', lambda: ThreadPoolExecutor(1))
        monkeypatch.setattr(harness, '_describe_hardware', str)
        monkeypatch.setattr(harness, '_time_workload', Mock(side_effect=times))
        return run_cli('benchmark', 'example', '--repeats', 2)

    return run


def test_speedup_pairs_alternating_rounds_and_excludes_warmup(run_case):
    output = run_case(BenchmarkCase(Mock(), {'baseline': Mock()}), [99, 99, 1, 2, 3, 12])
    assert '2 (1 to 3)' in output
    assert '3.00x (2.00 to 4.00)' in output


def test_missing_baseline_library_is_reported(run_case):
    case = BenchmarkCase(Mock(), {'baseline': Mock(side_effect=ModuleNotFoundError)})
    assert 'not installed' in run_case(case, [1, 1, 1])


def test_unknown_name_is_an_error():
    with assert_cli_error("No benchmark name starts with 'unknown'"):
        run_cli('benchmark', 'unknown')
