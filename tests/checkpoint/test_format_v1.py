"""Files in format version 1, written by an earlier release, must remain usable."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from support import REPOSITORY_ROOT, assert_cli_error, load_last_checkpoint, run_cli

from mucg_plugin import VIReIDInferencer
from mucg_plugin.apis.data import score_features
from mucg_plugin.evaluation.results import read_results


@pytest.fixture(autouse=True, params=['committed', 'reference'])
def _enter_format_directory(request, tmp_path, monkeypatch):
    """Change to a copy of the stored files, whose paths are relative to their directory."""
    if request.param == 'committed':
        parent = REPOSITORY_ROOT / 'tests' / 'fixtures'
    else:
        parent = request.getfixturevalue('reference_data')
    monkeypatch.chdir(shutil.copytree(parent / 'format_v1', tmp_path / 'format_v1'))


@pytest.mark.parametrize('checkpoint', ['epoch_2.pth', 'slim.pth'])
def test_checkpoint_gives_expected_features(checkpoint):
    inferencer = VIReIDInferencer(checkpoint, 'cpu', precision='float32')
    with open('expected_features.json') as file:
        expected_features = json.load(file)
    assert len(expected_features) == 4
    for path, expected in expected_features.items():
        actual = inferencer(path, 'infrared' if 'infrared' in path else 'visible')[0]
        assert actual.tolist() == pytest.approx(expected, abs=1e-4)


def test_run_resumes_with_stored_optimizer_state(tmp_path):
    work_dir, stored = tmp_path / 'run', torch.load('epoch_2.pth', weights_only=True)
    options = '--resume', 'epoch_2.pth', '--cfg-options', 'train_cfg.max_epochs=3'
    run_cli('train', 'config.py', '--work-dir', work_dir, *options)
    assert [path.name for path in work_dir.glob('*.pth')] == ['epoch_3.pth']
    resumed = load_last_checkpoint(work_dir)
    step_counts = {int(state['step']) for state in resumed['optimizer']['state'].values()}
    assert step_counts == {stored['meta']['iter'] * 3 // 2}
    assert not resumed['state_dict']['classifier'].equal(stored['state_dict']['classifier'])


@pytest.mark.parametrize(
    'option',
    [
        'model.heads.mcl.loss_weight=6',
        'model.data_preprocessor.augments.erase.prob=0.1',
        'default_hooks.scan.begin=2',
        'randomness.seed=1',
    ],
)
def test_resume_rejects_changed_setting(tmp_path, option):
    options = '--resume', 'epoch_2.pth', '--cfg-options', option
    with assert_cli_error(f'other settings: {option}, but the checkpoint has [^;]*$'):
        run_cli('train', 'config.py', '--work-dir', tmp_path / 'run', *options)


def test_resume_rejects_changed_image_content(tmp_path):
    (path,) = Path().glob('*/figures/001_visible_1.png')
    shutil.copy(path.with_name('001_visible_0.png'), path)
    with assert_cli_error(r'1 with other content \(first figures/001_visible_1.png\)'):
        run_cli('train', 'config.py', '--work-dir', tmp_path / 'run', '--resume', 'epoch_2.pth')


def test_evaluation_with_shipped_config_gives_stored_metrics(tmp_path):
    (annotations_path,) = Path().glob('*/annotations.csv')
    options = '--data-root', annotations_path.parent, '--cfg-options', 'model.precision=float32'
    run_cli('test', 'mucg_custom', 'epoch_2.pth', '--work-dir', tmp_path / 'test', *options)
    expected = read_results('results.json')['metrics']
    assert read_results(tmp_path / 'test')['metrics'] == pytest.approx(expected, abs=1e-4)


def test_feature_file_gives_stored_metrics():
    actual = score_features('config.py', 'features.npz')['metrics']
    assert actual == pytest.approx(read_results('results.json')['metrics'], abs=1e-4)
