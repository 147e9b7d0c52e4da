import argparse
import functools
import http.server
import shlex
import shutil
import subprocess
import threading

import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer
from torch.testing import assert_close

from mucg_plugin import MUCGError
from mucg_plugin.checkpoint.pretrained_files import read_pretrained_weights

WEIGHTS = {'weight': torch.ones(1, 2), 'bias': torch.zeros(1)}


class CreatesFileOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.copyfile, (__file__, str(self.path))


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'torch'))
    return tmp_path / 'torch/hub/checkpoints'


@pytest.mark.parametrize(
    'content',
    [
        {'model': WEIGHTS, 'args': argparse.Namespace(lr=1)},
        {'state_dict': WEIGHTS, 'rank1': np.float32(0.5), 'loss': HistoryBuffer([1], [1])},
    ],
)
def test_tensors_are_read_from_a_training_checkpoint(tmp_path, content):
    torch.save(content, tmp_path / 'w.pth')
    assert_close(read_pretrained_weights(str(tmp_path / 'w.pth')), WEIGHTS)


def test_pickled_function_is_not_called(tmp_path):
    torch.save({**WEIGHTS, 'a': CreatesFileOnUnpickle(tmp_path / 'marker')}, tmp_path / 'w.pth')
    assert_close(read_pretrained_weights(str(tmp_path / 'w.pth')), WEIGHTS)
    assert not (tmp_path / 'marker').exists()


def test_conversion_command_in_the_error_writes_a_readable_file(tmp_path):
    layer, path = torch.nn.Linear(2, 1), tmp_path / "owner's $model.pth"
    torch.save({'model': layer}, path, _use_new_zipfile_serialization=False)
    with pytest.raises(MUCGError, match='convert it') as exception_info:
        read_pretrained_weights(str(path))
    command = str(exception_info.value).partition('_tensors.pth: ')[2]
    subprocess.run(command, shell=True, check=True, cwd=tmp_path)
    output_path = tmp_path / shlex.split(command)[-1]
    assert_close(read_pretrained_weights(str(output_path)), layer.state_dict())


def test_torchvision_name_reads_the_file_that_torchvision_cached(cache_directory):
    cache_directory.mkdir(parents=True)
    torch.save(WEIGHTS, cache_directory / 'resnet18-f37072fd.pth')
    assert_close(read_pretrained_weights('torchvision://resnet18'), WEIGHTS)


def test_url_is_downloaded_once(tmp_path, cache_directory):
    torch.save(WEIGHTS, tmp_path / 'w.pth')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(('127.0.0.1', 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f'http://127.0.0.1:{server.server_port}/w.pth'
        assert_close(read_pretrained_weights(url), WEIGHTS)
    assert_close(read_pretrained_weights(url), WEIGHTS)


@pytest.mark.parametrize(
    ('checkpoint', 'message'),
    [('torchvision://resnet19', 'not a torchvision model'), ('mmcls://resnet18', 'must be a path')],
)
def test_unknown_source_raises(checkpoint, message):
    with pytest.raises(MUCGError, match=message):
        read_pretrained_weights(checkpoint)
