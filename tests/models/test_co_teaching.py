import numpy as np
import pytest
import torch
from support import build_model, read_run_results, run_cli, run_evaluation, run_training

from mucg_plugin import VIReIDInferencer
from mucg_plugin.datasets.image_io import read_image

IMAGE_PATH = 'figures/007_visible_0.png'


@pytest.fixture(scope='module')
def dpis_work_dir(dataset_root, tmp_path_factory):
    return run_training(dataset_root, tmp_path_factory.mktemp('dpis'), config='ward/dpis')


def compute_network_features(weights, path):
    model = build_model('ward/dpis').eval()
    model.load_state_dict(weights)
    pixels = torch.tensor(read_image(path, (48, 24))).permute(2, 0, 1)[None]
    with torch.no_grad():
        return [net.encoder(model.data_preprocessor.normalize(pixels), 1) for net in model.networks]


def test_final_evaluation_uses_first_network(dpis_work_dir):
    assert read_run_results(dpis_work_dir)['test_time_extras'] == []


@pytest.mark.parametrize('is_slim', [False, True])
@pytest.mark.parametrize('has_network_count', [False, True])
def test_feature_is_first_network_unless_checkpoint_lacks_network_count(
    dpis_work_dir, dataset_root, tmp_path, has_network_count, is_slim
):
    content = torch.load(dpis_work_dir / 'epoch_2.pth', weights_only=True)
    first, second = compute_network_features(content['state_dict'], dataset_root / IMAGE_PATH)
    expected = first if has_network_count else torch.cat([first, second], 1) / 2**0.5
    if not has_network_count:
        del content['mucg']['test_network_count']
    torch.save(content, path := tmp_path / 'full.pth')
    if is_slim:
        run_cli('export', path, tmp_path)
        path = tmp_path / 'slim.pth'

    # The config is that of a single network: the checkpoint determines the model.
    flags = '--features', tmp_path / 'features.npz'
    results = run_evaluation(path, dataset_root, tmp_path / 'test', *flags)
    assert results['test_time_extras'] == ([] if has_network_count else ['ensemble'])
    saved = np.load(tmp_path / 'features.npz')
    tested = torch.tensor(saved['features'][saved['paths'] == IMAGE_PATH])
    deployed = VIReIDInferencer(path, 'cpu', 'float32')(dataset_root / IMAGE_PATH, 'visible')
    torch.testing.assert_close([tested, deployed], [expected] * 2, atol=1e-4, rtol=0)
