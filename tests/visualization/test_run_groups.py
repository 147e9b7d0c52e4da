from pathlib import Path

import pytest

from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.visualization.run_groups import group_runs, write_run_groups
from mucg_plugin.visualization.tables import ExperimentSummary


@pytest.fixture
def sweep_directory(tmp_path):
    conditions = {'test_time_extras': [], 'infrared_labels_used': 0}
    summaries = [
        ExperimentSummary(label, {}, {}, [{'directory_name': n, **conditions} for n in names], [])
        for label, names in {'A': ['a-1', 'a-2'], 'B': ['b-1'], 'failed': []}.items()
    ]
    write_run_groups(summaries, tmp_path / 'summary')
    return tmp_path


@pytest.mark.parametrize('names', [['.'], ['summary.runs.json'], ['a-1', 'b-1', 'a-2', 'a-1']])
def test_runs_of_sweep_are_grouped_by_table_row(sweep_directory, names):
    assert group_runs([str(sweep_directory / name) for name in names]) == {
        'A': [sweep_directory / 'a-1', sweep_directory / 'a-2'],
        'B': [sweep_directory / 'b-1'],
    }


def test_other_runs_are_named_after_their_directories():
    assert list(group_runs(['a/x', 'b/x', 'b/y'])) == ['a/x', 'b/x', 'y']


def test_named_curve_counts_each_run_once():
    assert group_runs([], [['Ours', 'a', 'b', 'a/']]) == {'Ours': [Path('a'), Path('b')]}


@pytest.mark.parametrize(
    ('paths', 'curves', 'message'),
    [
        ([], [], 'no run to plot'),
        ([], [['Ours']], '--curve Ours needs a work directory'),
        (['a'], [['a', 'b']], "Two curves have the name 'a'"),
        (['missing.runs.json'], [], 'Cannot read the runs in .*missing.runs.json'),
    ],
)
def test_invalid_curves_are_an_error(paths, curves, message):
    with pytest.raises(MUCGError, match=message):
        group_runs(paths, curves)
