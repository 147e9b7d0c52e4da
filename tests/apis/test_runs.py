import builtins
import collections
import io

import pytest
import torch
from support import run_evaluation, run_training

from mucg_plugin.datasets import CustomVIReID


@pytest.fixture
def record_calls(monkeypatch):
    """A function that patches an attribute, and returns the first argument of each later call."""

    def patch_function(owner, name):
        arguments, function = [], getattr(owner, name)
        monkeypatch.setattr(
            owner,
            name,
            lambda x, *args, **kwargs: arguments.append(x) or function(x, *args, **kwargs),
        )
        return arguments

    return patch_function


def test_resume_reads_each_input_once(dataset_root, mutable_work_dir, record_calls):
    (mutable_work_dir / 'epoch_2.pth').unlink()
    datasets, checkpoints = record_calls(CustomVIReID, 'read_index'), record_calls(torch, 'load')
    opened_paths = record_calls(io, 'open'), record_calls(builtins, 'open')
    run_training(dataset_root, mutable_work_dir, '--resume')
    assert [dataset.split for dataset in datasets] == ['train', 'test']
    assert checkpoints == [mutable_work_dir / 'epoch_1.pth']
    open_counts = collections.Counter(str(path) for paths in opened_paths for path in paths)
    assert {open_counts[str(path)] for path in dataset_root.glob('figures/*')} == {1}


def test_evaluation_reads_the_checkpoint_once(
    dataset_root, trained_work_dir, tmp_path, record_calls
):
    checkpoints = record_calls(torch, 'load')
    run_evaluation(trained_work_dir / 'epoch_2.pth', dataset_root, tmp_path)
    assert len(checkpoints) == 1
