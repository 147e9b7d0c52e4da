import collections
import multiprocessing
import sys

import numpy as np
import pytest
from support import (
    build_train_arguments,
    have_equal_weights,
    run_training,
    start_tool,
    wait_for_success,
)
from torch.utils.data import DataLoader

from mucg_plugin import config_path
from mucg_plugin.datasets import CustomVIReID, image_cache, image_io, vireid_collate
from mucg_plugin.utils import hardware

COUNTING_MODULE = """
import hashlib
from mucg_plugin.datasets import image_io

open_image = image_io._open_image

def open_and_log(content):
    with open(__file__ + '.log', 'a') as log:
        log.write(hashlib.md5(content).hexdigest() + '\\n')
    return open_image(content)

image_io._open_image = open_and_log
"""


def test_ten_epochs_on_two_ranks_with_workers_decode_each_image_once(dataset_root, tmp_path):
    (tmp_path / 'counting.py').write_text(COUNTING_MODULE)
    (config := tmp_path / 'counting_config.py').write_text(
        f'_base_ = {str(config_path("mucg_custom"))!r}\n'
        "custom_imports = dict(imports=['mucg_plugin', 'counting'])\n"
    )
    options = 'train_cfg.max_epochs=10', 'train_dataloader.num_workers=1'
    arguments = build_train_arguments(dataset_root, tmp_path / 'run', *options, config=config)
    torchrun = sys.executable, '-m', 'torch.distributed.run', '--standalone'
    launcher = *torchrun, '--local-addr=127.0.0.1', '--nproc-per-node=2'
    wait_for_success(start_tool('train.py', *arguments, launcher=launcher, CUDA_VISIBLE_DEVICES=''))
    counts = collections.Counter((tmp_path / 'counting.py.log').read_text().split())
    assert list(counts.values()) == [1] * len(list(dataset_root.rglob('*.png')))


@pytest.mark.parametrize(('available_bytes', 'capacity'), [(0, 0), (4 * 7 * 3457, 7), (1e9, 30)])
def test_memory_bound_changes_no_pixel(dataset_root, monkeypatch, available_bytes, capacity):
    monkeypatch.setattr(image_cache, 'get_available_memory', lambda: available_bytes)
    dataset = CustomVIReID(dataset_root, image_size=(48, 24))
    dataset.full_init()
    assert dataset.image_cache.capacity == capacity
    for record, sample in zip(dataset.records, dataset.__getitems__(range(30)), strict=True):
        assert np.array_equal(
            sample['img'], image_io.read_image(dataset_root / record.path, (48, 24))
        )


def test_training_without_the_cache_gives_the_same_weights(
    dataset_root, trained_work_dir, tmp_path, monkeypatch
):
    monkeypatch.setattr(image_cache.shared_memory, 'IS_SUPPORTED', False)
    assert have_equal_weights(run_training(dataset_root, tmp_path), trained_work_dir)


def test_a_spawned_worker_reads_the_cache_instead_of_the_files(mutable_dataset_root):
    dataset = CustomVIReID(mutable_dataset_root, image_size=(48, 24))
    dataset.full_init()
    expected = vireid_collate([dataset[index] for index in range(30)])['inputs']
    for path in mutable_dataset_root.rglob('*.png'):
        path.unlink()
    context = multiprocessing.get_context('spawn')
    (batch,) = DataLoader(
        dataset, 30, num_workers=1, collate_fn=vireid_collate, multiprocessing_context=context
    )
    assert batch['inputs'].equal(expected)


@pytest.mark.parametrize(
    ('membership', 'limit_file'),
    [('0::/job/step', 'job/memory.max'), ('4:memory:/job/step', 'memory/memory.limit_in_bytes')],
)
def test_available_memory_respects_an_ancestor_cgroup(
    tmp_path, monkeypatch, membership, limit_file
):
    (tmp_path / 'cgroup').write_text(membership)
    monkeypatch.setattr(hardware, '_CGROUP_ROOT', tmp_path)
    monkeypatch.setattr(hardware, '_CGROUP_MEMBERSHIP', tmp_path / 'cgroup')
    (tmp_path / limit_file).parent.mkdir()
    (tmp_path / limit_file).write_text('max\n')
    assert hardware.get_available_memory() > 10**8
    (tmp_path / limit_file).write_text(f'{hardware.psutil.Process().memory_info().rss + 10**7}\n')
    assert hardware.get_available_memory() < 10**8
