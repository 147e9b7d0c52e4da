import pytest

from mucg_plugin.benchmarks.synthetic_datasets import write_llcm, write_regdb, write_sysu


@pytest.fixture
def make_dataset(tmp_path):
    """A function that writes a small dataset in the 'sysu', 'regdb' or 'llcm' layout."""
    root = tmp_path / 'camera é'
    writers = {
        'sysu': lambda: write_sysu(root, 4, 4, 2),
        'regdb': lambda: write_regdb(root, 12, 2),
        'llcm': lambda: write_llcm(root, 4, 4, 2),
    }

    def write_dataset(name):
        writers[name]()
        return root

    return write_dataset
