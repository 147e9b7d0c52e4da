import shutil

from support import (
    run_cli,
)

from mucg_plugin.datasets import LLCM


def test_check_data_prints_the_published_counts(make_dataset):
    assert '16946' in run_cli('check-data', 'mucg_llcm', '--data-root', make_dataset('llcm'))


def test_infrared_camera_3_is_skipped(make_dataset):
    root = make_dataset('llcm')
    expected = LLCM(root).index
    record = next(record for record in expected.test if record.is_infrared)
    directory = root / 'test_nir/cam3' / record.identity
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copy(root / record.path, directory)
    assert LLCM(root).index == expected
