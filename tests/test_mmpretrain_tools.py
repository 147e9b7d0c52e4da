"""mmpretrain's own scripts, run on the shipped configs."""

import json
import re
import runpy
from pathlib import Path

import mmpretrain
import pytest
import torch
from mmengine import Config
from mmpretrain.registry import MODELS
from support import TINY_OPTIONS, read_run_results
from torch.utils.flop_counter import FlopCounterMode

from mucg_plugin import config_path

TOOLS_DIRECTORY = Path(mmpretrain.__file__).parent / '.mim/tools'


@pytest.fixture
def run_tool(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('LOCAL_RANK', '0')  # the scripts would set it permanently

    def run_script(name, *arguments):
        monkeypatch.setattr('sys.argv', [name, *map(str, arguments)])
        runpy.run_path(str(TOOLS_DIRECTORY / name), run_name='__main__')

    return run_script


@pytest.mark.filterwarnings('ignore:.*pin_memory')
def test_test_script_reproduces_the_metrics_of_the_train_script(run_tool, dataset_root, tmp_path):
    options = [
        *(option for option in TINY_OPTIONS if not option.startswith('image_size')),
        *(f'{split}_dataloader.dataset.data_root={dataset_root}' for split in ('train', 'test')),
    ]
    config = config_path('mucg_demo')
    run_tool('train.py', config, '--work-dir', 'train', '--cfg-options', *options)
    output_options = '--work-dir', 'test', '--out', 'metrics.json', '--out-item', 'metrics'
    run_tool('test.py', config, 'train/epoch_2.pth', *output_options, '--cfg-options', *options)
    trained, tested = (read_run_results(tmp_path / name) for name in ('train', 'test'))
    assert (tested['epoch'], tested['protocols']) == (2, trained['protocols'])
    assert json.loads((tmp_path / 'metrics.json').read_text())['ir2vis/mAP'] > 0


@pytest.mark.filterwarnings('ignore::torch.jit.TracerWarning')
@pytest.mark.parametrize('config', ['mucg_demo', 'ward/dpis'])
def test_get_flops_script_counts_direct_convolutions(run_tool, capsys, config):
    # At this size, a CPU would use Winograd's algorithm in the last stage.
    run_tool('analysis_tools/get_flops.py', config_path(config), '--shape', 256, 256)
    gigaflops = float(re.search(r'Flops: ([\d.]+)G', capsys.readouterr().out)[1])
    backbone = MODELS.build(Config.fromfile(config_path(config)).model.backbone)
    with FlopCounterMode(display=False) as counter:
        backbone(torch.zeros(1, 3, 256, 256))
    # PyTorch counts two operations per multiply-add, but no batch norm.
    assert gigaflops == pytest.approx(counter.get_total_flops() / 2e9, rel=0.03)
