import copy

import pytest
import torch
from support import TINY_OPTIONS, build_model, make_random_batch
from torch.nn import functional as F

from mucg_plugin.apis.config import load_config, parse_options
from mucg_plugin.apis.runs import build_runner
from mucg_plugin.datasets import vireid_collate
from mucg_plugin.hooks import InfraredInferenceHook
from mucg_plugin.hooks.utils import find_hook, get_pseudo_label_states


@pytest.mark.parametrize(('config', 'is_train_mode'), [('ward/otla', True), ('ward/mucg', False)])
def test_batch_norm_mode_of_the_infrared_pass(dataset_root, tmp_path, config, is_train_mode):
    # The 15 infrared images then form one batch.
    options = parse_options([*TINY_OPTIONS, 'train_dataloader.batch_size=16'])
    runner = build_runner(
        load_config(config, options, data_root=dataset_root, work_dir=str(tmp_path))
    )
    reference = copy.deepcopy(runner.model)
    find_hook(runner, InfraredInferenceHook).predict_infrared(runner)
    torch.testing.assert_close(runner.model.state_dict(), reference.state_dict(), atol=0, rtol=0)

    batch = vireid_collate([runner.train_dataloader.dataset[index] for index in range(15, 30)])
    images = reference.train(is_train_mode).data_preprocessor(batch)['inputs']
    expected = F.normalize(reference.encoder.extract_part_features(images, 0)[:, 0])
    actual = get_pseudo_label_states(runner)[0].predictions.features
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_dpis_keeps_the_triplet_losses_of_otla():
    otla, dpis = (build_model(f'baselines/{name}') for name in ('otla', 'dpis'))
    dpis.networks[0].encoder.load_state_dict(otla.encoder.state_dict())
    expected, actual = (model.loss(*make_random_batch()) for model in (otla, dpis.networks[0]))
    for name in ('loss_triplet_visible', 'loss_triplet_infrared'):
        assert actual[name] == expected[name] > 0
    assert 'loss_triplet' in actual.keys() - expected.keys()
