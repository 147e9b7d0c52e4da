"""Times the implementations of each case alternately, each in a new process."""

import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import torch
from mmengine.device import get_device
from mmengine.utils.dl_utils import set_multi_processing

from mucg_plugin.benchmarks.cases import CASES, Setup
from mucg_plugin.benchmarks.run_phases import measure_run_phases
from mucg_plugin.benchmarks.synthetic_datasets import DEVICE_SIZED_SYSU, WRITERS
from mucg_plugin.benchmarks.training import Workload
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.hardware import disable_malloc_trim, get_device_name, get_fastest_dtype
from mucg_plugin.utils.tables import format_table

_RUN_CASE = 'run-sysu'
_workloads: list[Workload] = []  # in a worker process: its one workload


class _Measurement(NamedTuple):
    times: list[float]  # in seconds; empty if a baseline's library is not installed
    peak_gigabytes: float


def run_benchmarks(names: Sequence[str] = (), repeats: int = 3) -> None:
    """Run the cases whose names start with one of `names`, or all that have a baseline.

    Raises:
        MUCGError: If one of `names` is the prefix of no case.
    """
    known = [_RUN_CASE, *CASES]
    if unknown := [name for name in names if not any(case.startswith(name) for case in known)]:
        raise MUCGError(
            f'No benchmark name starts with {unknown[0]!r}. Choose from: {", ".join(known)}.'
        )
    selected = {
        name: case
        for name, case in CASES.items()
        if (name.startswith(tuple(names)) if names else case.baselines)
    }
    print(_describe_hardware(), flush=True)
    rows = [['case', 'time (s)', 'peak GB', 'baseline', 'baseline time (s)', 'speedup (range)']]
    with tempfile.TemporaryDirectory() as temporary_directory:
        # The default is a cache that persists, and would hide the compilation time.
        os.environ['TORCHINDUCTOR_CACHE_DIR'] = str(Path(temporary_directory, 'inductor'))
        if _RUN_CASE.startswith(tuple(names)) if names else torch.cuda.is_available():
            with _start_process() as pool:
                root = _write_dataset(temporary_directory, DEVICE_SIZED_SYSU)
                phases = pool.submit(measure_run_phases, root)
                print(f'\n{_RUN_CASE}\n{format_table(phases.result())}\n', flush=True)
        for name, case in selected.items():
            root = _write_dataset(temporary_directory, case.dataset)
            actual, *baselines = _measure_setups(
                [case.setup, *case.baselines.values()], root, repeats
            )
            cells = [name, _format_times(actual.times), f'{actual.peak_gigabytes:.1f}']
            case_rows = [
                [*cells, baseline_name, *_format_comparison(actual.times, baseline.times)]
                for baseline_name, baseline in zip(case.baselines, baselines, strict=True)
            ] or [[*cells, '', '', '']]
            print('\n'.join('  '.join(row) for row in case_rows), flush=True)
            rows += case_rows
    if selected:
        print(f'\nMedians of {repeats} rounds.\n{format_table(rows)}')


def _write_dataset(directory: str, name: str) -> Path:
    root = Path(directory, name or 'no_data')
    if name and not root.exists():
        WRITERS[name](root)
    return root


def _start_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context('spawn'), _configure_process)


def _configure_process() -> None:
    """Apply the process settings of `mucg train`, to the baselines too."""
    multiprocessing.set_start_method(None, force=True)  # unset 'spawn'
    set_multi_processing()
    disable_malloc_trim()


def _measure_setups(setups: Sequence[Setup], root: Path, repeats: int) -> list[_Measurement]:
    """Measure each setup's workload. All but the first are baselines."""
    with ExitStack() as stack:
        pools = [stack.enter_context(_start_process()) for _ in setups]
        futures = [
            pool.submit(_prepare_workload, setup, root, is_baseline=index > 0)
            for index, (pool, setup) in enumerate(zip(pools, setups, strict=True))
        ]
        ready_pools = [pool for pool, future in zip(pools, futures, strict=True) if future.result()]
        times: dict[ProcessPoolExecutor, list[float]] = {pool: [] for pool in pools}
        for _ in range(repeats + 1):
            for pool in ready_pools:
                times[pool].append(pool.submit(_time_workload).result())
        return [
            # The first round is a warm-up.
            _Measurement(times[pool][1:], pool.submit(_read_peak_gigabytes).result())
            for pool in pools
        ]


def _prepare_workload(setup: Setup, root: Path, is_baseline: bool) -> bool:
    """Return False if a baseline's library is not installed."""
    try:
        _workloads.append(setup(root))
    except ModuleNotFoundError:
        if not is_baseline:
            raise
        return False
    return True


def _time_workload() -> float:
    start = time.perf_counter()
    _workloads[0]()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def _read_peak_gigabytes() -> float:
    """Return the peak host memory. Unlike ru_maxrss, VmHWM is not inherited from the parent."""
    peak = re.search(r'VmHWM:\s*(\d+)', _read_proc_file('self/status'))
    return int(peak[1]) * 1024 / 1e9 if peak else float('nan')


def _format_times(times: Sequence[float]) -> str:
    return f'{statistics.median(times):.3g} ({min(times):.3g} to {max(times):.3g})'


def _format_comparison(times: Sequence[float], baseline_times: Sequence[float]) -> list[str]:
    if not baseline_times:
        return ['not installed', '']
    ratios = [baseline / actual for actual, baseline in zip(times, baseline_times, strict=True)]
    ratio_range = f'({min(ratios):.2f} to {max(ratios):.2f})'
    return [
        f'{statistics.median(baseline_times):.3g}',
        f'{statistics.median(ratios):.2f}x {ratio_range}',
    ]


def _describe_hardware() -> str:
    device = torch.device(get_device())
    dtype = get_fastest_dtype(device)
    size = 8192 if device.type == 'cuda' else 2048  # enough to saturate the device
    matrix = torch.randn(size, size, device=device).to(dtype)
    _workloads[:] = [lambda: matrix @ matrix]
    peak_gflops = 2 * size**3 / min(_time_workload() for _ in range(5)) / 1e9
    return (
        f'{get_device_name(device)}, {torch.get_num_threads()} threads, {dtype}, '
        f'PyTorch {torch.__version__}. Matrix products reach {peak_gflops:.0f} GFLOP/s.'
    )


def _read_proc_file(name: str) -> str:
    path = Path('/proc', name)
    return path.read_text() if path.exists() else ''
