import pytest

from mucg_plugin.benchmarks.cases import CASES
from mucg_plugin.benchmarks.synthetic_datasets import write_sysu
from mucg_plugin.evaluation.scoring import flatten_metrics


def test_scoring_workload_equals_its_baseline(tmp_path):
    write_sysu(root := tmp_path / 'sysu', 2, 8, 3)
    case = CASES['scoring-sysu-64d']
    expected = case.baselines['per-query loop'](root)()
    assert flatten_metrics(case.setup(root)()) == pytest.approx(expected)


def test_search_workload_equals_its_baseline(tmp_path):
    case, size = CASES['search-2048d-batch'], {'image_count': 5500, 'channels': 128}
    expected, _ = case.baselines['faiss, exact'](tmp_path, **size)()
    actual = [[score for _, score in matches] for matches in case.setup(tmp_path, **size)()]
    assert actual == pytest.approx(expected, abs=2e-3)
