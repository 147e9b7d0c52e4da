import os
import shutil
from pathlib import Path

# Tests run two at a time, and compare weights between processes bit for bit.
os.environ['OMP_NUM_THREADS'] = os.environ['MKL_NUM_THREADS'] = '1'

import pytest
import torch
from hypothesis import settings
from support import run_training

from mucg_plugin.datasets.synthetic import generate_synthetic_dataset

settings.register_profile('seeded', derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile('seeded')


def pytest_runtest_setup(item):
    if item.get_closest_marker('cuda') and not torch.cuda.is_available():
        pytest.skip('needs a GPU')


@pytest.fixture(scope='session')
def reference_data():
    if 'MUCG_REFERENCE_DATA' not in os.environ:
        pytest.skip('MUCG_REFERENCE_DATA is not set')
    return Path(os.environ['MUCG_REFERENCE_DATA'])


@pytest.fixture(scope='session')
def dataset_root(tmp_path_factory):
    """A read-only custom dataset: 5 training and 3 test identities, 3 + 3 images each."""
    root = tmp_path_factory.mktemp('dataset')
    generate_synthetic_dataset(
        root, train_identity_count=5, test_identity_count=3, images_per_modality=3
    )
    return root


@pytest.fixture
def mutable_dataset_root(dataset_root, tmp_path):
    """A copy of `dataset_root` that a test may modify."""
    return Path(shutil.copytree(dataset_root, tmp_path / 'caméra data'))


@pytest.fixture(scope='session')
def trained_work_dir(dataset_root, tmp_path_factory):
    """A finished run of two epochs that tests must not modify."""
    return run_training(dataset_root, tmp_path_factory.mktemp('trained'))


@pytest.fixture
def mutable_work_dir(trained_work_dir, tmp_path):
    """A copy of `trained_work_dir` that a test may modify."""
    return Path(shutil.copytree(trained_work_dir, tmp_path / 'run'))


@pytest.fixture
def unchanged_work_dir(mutable_work_dir):
    """A copy of `trained_work_dir`. The test fails if its checkpoints or results change."""

    def read_outputs():
        paths = [*mutable_work_dir.glob('*.pth'), mutable_work_dir / 'results.json']
        return {path: path.read_bytes() for path in paths}

    expected = read_outputs()
    yield mutable_work_dir
    assert read_outputs() == expected


@pytest.fixture(params=[0, 1])
def torch_seed(request):
    """Runs a test once for each of two seeds."""
    torch.manual_seed(request.param)
