import re

import pytest

from mucg_plugin.datasets import LLCM, SYSUMM01, vireid_collate


@pytest.mark.parametrize(
    ('name', 'dataset_class', 'pattern'),
    [('sysu', SYSUMM01, r'cam(\d)/'), ('llcm', LLCM, r'_c(\d+)_')],
)
def test_cameras_are_numbered_by_modality_and_camera(make_dataset, name, dataset_class, pattern):
    dataset = dataset_class(make_dataset(name), image_size=(8, 4))
    info = vireid_collate([dataset[i] for i in reversed(range(len(dataset)))])['data_samples']
    records = [dataset.records[index] for index in info.indices]
    cameras = [(record.is_infrared, re.search(pattern, record.path)[1]) for record in records]
    assert info.cameras.tolist() == [sorted(set(cameras)).index(camera) for camera in cameras]
    assert info.cameras.max() > 2
