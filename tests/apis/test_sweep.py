import json
import os
import signal
import statistics
import sys
from subprocess import CompletedProcess
from types import SimpleNamespace

import pytest
from support import (
    TINY_OPTIONS,
    assert_cli_error,
    read_csv,
    read_run_results,
    run_cli,
    run_evaluation,
    start_process,
)

from mucg_plugin.apis.config import config_path, load_config
from mucg_plugin.apis.sweep import (
    _compute_settings_digest,
    _format_config,
    expand_axes,
    list_display_names,
)


def test_sweep_reuses_finished_runs_after_sigkill_and_run_failure(dataset_root, tmp_path):
    arguments = [
        *(
            'mucg_custom',
            '--over',
            'seed=0..1',
            '--data-root',
            dataset_root,
            '--work-dir',
            tmp_path,
        ),
        *('--cfg-options', *TINY_OPTIONS, 'train_cfg.max_epochs=1'),
    ]
    process = start_process(sys.executable, '-m', 'mucg_cli', 'sweep', *arguments)
    next(line for line in process.stdout if line.startswith('running: mucg_custom seed=1'))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    (first_results,) = tmp_path.glob('*/results.json')
    modification_time = first_results.stat().st_mtime_ns

    run_cli('sweep', *arguments)
    scores = [
        read_run_results(path.parent)['metrics']['ir2vis/mAP']
        for path in tmp_path.glob('*/results.json')
    ]
    row = next(row for row in read_csv(tmp_path / 'summary.csv') if row['metric'] == 'ir2vis/mAP')
    assert (float(row['mean']), float(row['std'])) == pytest.approx(
        (statistics.mean(scores), statistics.stdev(scores))
    )

    arguments[2] = 'seed=0'
    with assert_cli_error(r'(?s)1 run\(s\) failed.*non-finite', lines=2):
        run_cli('sweep', *arguments, '--vary', 'model.heads.mcl.loss_weight=1e39,5')
    assert first_results.stat().st_mtime_ns == modification_time
    assert [
        line.split('|')[2].strip()
        for line in (tmp_path / 'summary.md').read_text().splitlines()[2:]
    ] == ['0 of 1', '1 of 1']
    assert (tmp_path / 'summary.png').exists()


@pytest.mark.parametrize('name', ['000_visible_0.png', '000_infrared_0.png', '007_visible_0.png'])
def test_run_digest_depends_on_image_content(mutable_dataset_root, name):
    cfg = load_config('mucg_custom', data_root=str(mutable_dataset_root))
    before = _compute_settings_digest(cfg)
    (path := mutable_dataset_root / 'figures' / name).touch()
    assert _compute_settings_digest(cfg) == before
    path.write_bytes(path.read_bytes() + b'0')
    assert _compute_settings_digest(cfg) != before


@pytest.mark.parametrize(
    'key', ['load_from', 'model.backbone.init_cfg.checkpoint', 'infrared_labels']
)
def test_run_digest_depends_on_input_file_content(dataset_root, tmp_path, key):
    path = tmp_path / 'input.csv'
    content = 'path,modality,split,identity\nfigures/000_infrared_0.png,infrared,train,000\n'
    path.write_text(content)
    cfg = load_config('mucg_custom', {key: str(path)}, data_root=str(dataset_root))
    before = _compute_settings_digest(cfg)
    path.write_text(f'{content}\n')
    assert _compute_settings_digest(cfg) != before


def test_run_config_keeps_augmentation_order(tmp_path):
    (path := tmp_path / 'settings.py').write_text(_format_config(load_config('mucg_custom')))
    augments = load_config(str(path)).model.data_preprocessor.augments
    assert list(augments) == ['grayscale', 'flip', 'erase']


def test_expand_axes_returns_cartesian_product():
    assert expand_axes(['a=1..2', 'data_root=my data', 'b=(1,2),None']) == [
        {'a': a, 'data_root': 'my data', 'b': b} for a in (1, 2) for b in ((1, 2), None)
    ]


@pytest.mark.parametrize(
    ('configs', 'expected'),
    [
        (['mucg_plus_sysu', config_path('ward/otla')], ['MUCG+', 'OTLA']),
        (['ward/mucg+baselines/untrained'], ['Untrained descriptor']),
        (['ward/mucg_plus+baselines/supervised'], ['MUCG+, Supervised']),
        (['ward/mucg+backbones/dinov2_small'], ['MUCG, DINOv2-small']),
        (['mucg_sysu', 'mucg_llcm'], ['MUCG (mucg_sysu)', 'MUCG (mucg_llcm)']),
        (['otla.py', 'ward/mucg+otla.py'], ['otla', 'MUCG, otla']),
    ],
)
def test_only_shipped_configs_are_named_after_methods(tmp_path, monkeypatch, configs, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / 'otla.py').touch()
    assert list_display_names(configs) == expected


@pytest.mark.parametrize('names', [['a'], ['a', 'a']])
def test_sweep_requires_distinct_name_for_each_config(tmp_path, names):
    with assert_cli_error('must have a distinct name'):
        run_cli('sweep', 'ward/mucg', 'ward/otla', '--names', *names, '--work-dir', tmp_path)


def test_reranking_columns_are_added_to_finished_runs_once(dataset_root, tmp_path, monkeypatch):
    subcommands = []

    def run_in_process(command, **_):
        subcommands.append(command[3])
        run_cli(*command[3:])
        return CompletedProcess(command, 0)

    monkeypatch.setattr('mucg_plugin.apis.sweep.subprocess', SimpleNamespace(run=run_in_process))
    arguments = ['mucg_custom', '--data-root', dataset_root, '--work-dir', tmp_path]
    arguments += ['--names', 'Ours', '--cfg-options', *TINY_OPTIONS, 'train_cfg.max_epochs=1']
    run_cli('sweep', *arguments)
    run_cli('sweep', *arguments, '--rerank')
    run_cli('sweep', *arguments, '--rerank', '--cross-modality-rerank')
    assert subcommands == ['train', 'test', 'test']

    (directory_name,) = json.loads((tmp_path / 'summary.runs.json').read_text())['runs']['Ours']
    checkpoint, flag = tmp_path / directory_name / 'epoch_1.pth', '--cross-modality-rerank'
    expected = run_evaluation(checkpoint, dataset_root, tmp_path / 'test', flag)['metrics']
    means = {row['metric']: float(row['mean']) for row in read_csv(tmp_path / 'summary.csv')}
    assert means['ir2vis/mAP (cross-modality re-ranking)'] == expected['ir2vis/mAP']
    assert means['ir2vis/mAP'] != expected['ir2vis/mAP']
