import numpy as np
import pytest
import torch
from mmengine.runner import Runner
from support import (
    TINY_OPTIONS,
    assert_cli_error,
    read_csv,
    read_run_results,
    run_cli,
    run_evaluation,
    run_training,
)

from mucg_plugin import MUCGError
from mucg_plugin.apis.config import load_config, parse_options

CUSTOM_OPTIONS = (
    'model.data_preprocessor.mean=(10,20,30)',
    'model.data_preprocessor.std=(5,6,7)',
    'model.backbone.strides=(1,2,1,1)',
    'model.embedder.num_stripes=2',
)


@pytest.fixture(scope='module')
def checkpoint(dataset_root, tmp_path_factory):
    work_dir = run_training(dataset_root, tmp_path_factory.mktemp('custom'), *CUSTOM_OPTIONS)
    return work_dir / 'epoch_2.pth'


def test_evaluation_uses_checkpoint_settings(checkpoint, dataset_root, tmp_path):
    arguments = '--data-root', dataset_root, '--work-dir', tmp_path
    run_cli(
        'test', 'mucg_custom', checkpoint, *arguments, '--cfg-options', 'model.precision=float32'
    )
    assert read_run_results(tmp_path)['metrics'] == read_run_results(checkpoint.parent)['metrics']


def test_label_export_uses_checkpoint_settings(checkpoint, dataset_root, tmp_path):
    def export_labels(name, *options):
        arguments = '--data-root', dataset_root, '--out', tmp_path / name, '--cfg-options', *options
        run_cli('export-labels', 'mucg_custom', checkpoint, *arguments)
        return read_csv(tmp_path / name)

    actual = export_labels(
        'actual.csv', 'model.precision=float32', 'train_dataloader.batch_size=16'
    )
    assert actual == export_labels('expected.csv', *TINY_OPTIONS, *CUSTOM_OPTIONS)
    with assert_cli_error(r'image_size=\[64, 32\], but the checkpoint has \[48, 24\]'):
        export_labels('rejected.csv', 'image_size=(64,32)')


def test_global_feature_is_recorded_as_test_time_option(checkpoint, dataset_root, tmp_path):
    options = 'model.embedder.test_stripes=False', '--features', tmp_path / 'features.npz'
    results = run_evaluation(checkpoint, dataset_root, tmp_path / 'test', *options)
    saved = np.load(tmp_path / 'features.npz')
    assert results['test_time_extras'] == saved['extras'].tolist() == ['test_stripes=False']
    assert saved['features'].shape[1] == 64


def test_final_evaluation_at_other_size_is_recorded_as_test_time_option(
    trained_work_dir, dataset_root, tmp_path
):
    options = parse_options(TINY_OPTIONS)
    cfg = load_config('mucg_custom', options, data_root=str(dataset_root), work_dir=str(tmp_path))
    cfg.resume, cfg.load_from = True, str(trained_work_dir / 'epoch_2.pth')
    cfg.test_dataloader.dataset.image_size = (64, 32)
    Runner.from_cfg(cfg).train()
    assert read_run_results(tmp_path)['test_time_extras'] == ['image_size=[64, 32]']


@pytest.mark.parametrize(
    ('key', 'value'),
    [
        ('model.data_preprocessor.std', (1, 1, 1)),
        ('model.backbone.norm_cfg', {'type': 'BN', 'eps': 0.1}),
        ('test_dataloader.dataset.image_size', (64, 32)),
    ],
)
def test_stock_runner_rejects_other_settings(trained_work_dir, dataset_root, tmp_path, key, value):
    options = parse_options(TINY_OPTIONS)
    cfg = load_config('mucg_custom', options, data_root=str(dataset_root), work_dir=str(tmp_path))
    cfg.merge_from_dict({key: value, 'load_from': str(trained_work_dir / 'epoch_2.pth')})
    with pytest.raises(MUCGError, match=f'not match the model: .*{key.rpartition(".")[2]}'):
        Runner.from_cfg(cfg).test()


def test_evaluation_rejects_unregistered_type(checkpoint, dataset_root, tmp_path):
    content = torch.load(checkpoint, weights_only=True)
    content['mucg']['encoder']['backbone'] = {'type': 'os.mkdir', 'path': str(tmp_path / 'marker')}
    torch.save(content, path := tmp_path / 'edited.pth')
    with assert_cli_error('not a registered model component'):
        run_cli('test', 'mucg_custom', path, '--data-root', dataset_root)
    assert not (tmp_path / 'marker').exists()
