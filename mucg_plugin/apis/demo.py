"""`mucg demo`: training on a synthetic dataset, compared with the untrained model."""

import tempfile
from pathlib import Path

import torch
from mmengine.runner import Runner

from mucg_plugin.apis.config import load_config
from mucg_plugin.apis.runs import build_runner
from mucg_plugin.evaluation.results import read_results
from mucg_plugin.utils.tables import format_table

_METRICS = ('ir2vis/rank1', 'ir2vis/mAP', 'vis2ir/rank1', 'vis2ir/mAP')


def run_demo(work_dir: str = 'work_dirs/demo') -> None:
    """Train in a new subdirectory of `work_dir`, and print the metrics before and after."""
    Path(work_dir).mkdir(parents=True, exist_ok=True)
    run_directory = tempfile.mkdtemp(prefix='run_', dir=work_dir)
    runner = build_runner(load_config('mucg_demo', work_dir=run_directory))
    before = _evaluate_untrained_model(runner)
    runner.train()
    after = read_results(run_directory)['metrics']
    rows = [
        ['synthetic dataset', *_METRICS],
        ['untrained', *(f'{before[name]:.1f}' for name in _METRICS)],
        ['MUCG', *(f'{after[name]:.1f}' for name in _METRICS)],
        ['gain', *(f'{after[name] - before[name]:+.1f}' for name in _METRICS)],
    ]
    print(f'\nThe run is in {run_directory}.\n\n{format_table(rows)}')


@torch.no_grad()
def _evaluate_untrained_model(runner: Runner) -> dict[str, float]:
    """Evaluate without the test loop, whose hooks reject a model that has no checkpoint."""
    runner.model.eval()
    for batch in runner.test_dataloader:
        runner.test_evaluator.process(runner.model.test_step(batch), batch)
    return runner.test_evaluator.evaluate(len(runner.test_dataloader.dataset))
