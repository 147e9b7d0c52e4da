import os

import pytest
import torch
import torchvision
from mmengine.runner import CheckpointLoader
from support import (
    assert_cli_error,
    run_cli,
    run_evaluation,
    run_training,
)

from mucg_plugin import MUCGError
from mucg_plugin.checkpoint.io import SAFE_SCHEME


class CreatesDirectoryOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    ('write_weights', 'message'),
    [
        (lambda path, valid_path: None, 'is missing'),
        (lambda path, valid_path: path.write_bytes(valid_path.read_bytes()[:5000]), 'truncated'),
        (lambda path, valid_path: path.write_bytes(b''), 'truncated'),
        (
            lambda path, valid_path: torch.save({}, path, _use_new_zipfile_serialization=False),
            'before PyTorch 1.6',
        ),
        (
            lambda path, valid_path: torch.save(
                {'a': CreatesDirectoryOnUnpickle(path.parent / 'marker')}, path
            ),
            'objects',
        ),
        (
            lambda path, valid_path: torch.save(
                torchvision.models.squeezenet1_1().state_dict(), path
            ),
            'not a mucg_plugin checkpoint|do not match the model',
        ),
    ],
)
def test_invalid_weights_are_rejected_by_every_command(
    dataset_root, unchanged_work_dir, tmp_path, write_weights, message
):
    write_weights(path := tmp_path / 'weights.pth', unchanged_work_dir / 'epoch_2.pth')
    with assert_cli_error(message):
        run_evaluation(path, dataset_root, unchanged_work_dir)
    with assert_cli_error(message):
        run_training(dataset_root, tmp_path / 'tuned', f'load_from={path}')
    with assert_cli_error(message):
        run_cli('export', path, tmp_path / 'exported')
    config = tmp_path / 'config.py'
    config.write_text(
        "_base_ = __import__('mucg_plugin').config_path('ward/mucg')\n"
        f"model = dict(backbone=dict(init_cfg=dict(type='Pretrained', checkpoint={str(path)!r})))"
    )
    with assert_cli_error(message):
        run_cli('train', config, '--data-root', dataset_root, '--work-dir', tmp_path / 'pretrained')
    assert not (tmp_path / 'marker').exists()


def test_checkpoint_content_is_not_executed(dataset_root, mutable_work_dir, tmp_path):
    checkpoint, marker_path = (
        torch.load(mutable_work_dir / 'epoch_2.pth', weights_only=True),
        tmp_path / 'marker',
    )
    checkpoint['meta']['config'] = checkpoint['meta']['cfg'] = f'open({str(marker_path)!r}, "w")'
    torch.save(checkpoint, mutable_work_dir / 'epoch_2.pth')
    run_training(dataset_root, mutable_work_dir, '--resume')
    checkpoint['mucg']['encoder']['backbone'] = {'type': 'os.mkdir', 'path': str(marker_path)}
    torch.save(checkpoint, mutable_work_dir / 'epoch_2.pth')
    with assert_cli_error('not a registered model component'):
        run_cli(
            'search',
            mutable_work_dir / 'epoch_2.pth',
            dataset_root,
            dataset_root,
            '--out',
            tmp_path / 'matches.csv',
        )
    assert not marker_path.exists()


def test_newer_format_version_is_rejected(dataset_root, mutable_work_dir):
    checkpoint = torch.load(mutable_work_dir / 'epoch_2.pth', weights_only=True)
    assert checkpoint['mucg']['format_version'] == 1
    checkpoint['mucg']['format_version'] = 2
    torch.save(checkpoint, mutable_work_dir / 'epoch_2.pth')
    with assert_cli_error('format version 2'):
        run_training(dataset_root, mutable_work_dir, '--resume')


def test_plugin_loader_applies_only_to_paths_with_its_scheme(tmp_path):
    expected = torch.nn.Linear(2, 3).state_dict()
    torch.save({'state_dict': expected}, path := tmp_path / 'linear.pth')
    torch.testing.assert_close(CheckpointLoader.load_checkpoint(str(path))['state_dict'], expected)
    with pytest.raises(MUCGError, match='not a mucg_plugin checkpoint'):
        CheckpointLoader.load_checkpoint(f'{SAFE_SCHEME}{path}')
