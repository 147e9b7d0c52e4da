import pytest
import torch
from mmpretrain.registry import MODELS
from support import (
    assert_cli_error,
    edit_annotations,
    is_infrared_training,
    load_last_checkpoint,
    run_evaluation,
    run_training,
)
from torch import nn
from torch.testing import assert_close

from mucg_plugin import VIReIDInferencer

PROBE_OPTION = 'model.heads.probe.type=ProbeHead'
VISIBLE_IMAGE_COUNT = 15


@pytest.fixture
def probes(monkeypatch):
    """The instances of the registered `ProbeHead`, which records all that it receives."""
    instances = []

    class ProbeHead(nn.Module):
        def __init__(self):
            super().__init__()
            self.epochs, self.steps, self.random_values = [], [], []
            instances.append(self)

        def init_state(self, info):
            self.info = info
            self.register_buffer('epoch_counts', torch.zeros(info.class_count))

        def before_train_epoch(self, inputs):
            self.epoch_counts += 1
            self.random_values.append(torch.rand(1))
            self.epochs.append(vars(inputs) | {'extract_features': inputs.extract_features()})

        def loss(self, inputs):
            self.steps.append((self.epochs[-1], inputs))
            return {}

    monkeypatch.setitem(MODELS.module_dict, 'ProbeHead', ProbeHead)
    return instances


@pytest.mark.parametrize('config', ['mucg_custom', 'ward/dpis'])
def test_batches_agree_with_the_callback_arguments(dataset_root, tmp_path, probes, config):
    run_training(dataset_root, tmp_path, PROBE_OPTION, config=config)
    assert len(probes) == (2 if config == 'ward/dpis' else 1)
    for probe in probes:
        assert [epoch['epoch'] for epoch, _ in probe.steps] == [0, 0, 1, 1]
        assert (probe.info.class_count, probe.info.camera_count, probe.info.channels) == (5, 2, 64)
        for epoch, inputs in probe.steps:
            indices, is_infrared = inputs.indices, (inputs.indices >= VISIBLE_IMAGE_COUNT).long()
            assert_close(inputs.labels, epoch['labels'][indices])
            assert_close(inputs.confidence, epoch['confidence'][indices])
            for values in (
                inputs.cameras,
                inputs.modalities.clamp(max=1),
                probe.info.cameras[indices],
                probe.info.modalities[indices],
            ):
                assert_close(values, is_infrared)


def test_heads_receive_no_true_infrared_identity(
    dataset_root, mutable_dataset_root, tmp_path, probes
):
    def replace_identity(row):
        if is_infrared_training(row):
            row['identity'] = '000'

    edit_annotations(mutable_dataset_root, replace_identity)
    for name, root in (('original', dataset_root), ('relabeled', mutable_dataset_root)):
        run_training(root, tmp_path / name, PROBE_OPTION)
    received = [
        [vars(probe.info), [(epoch, vars(inputs)) for epoch, inputs in probe.steps]]
        for probe in probes
    ]
    assert_close(*received, rtol=0, atol=0)


def test_resume_restores_the_state_features_and_random_values(dataset_root, tmp_path, probes):
    options = PROBE_OPTION, 'model.embedder.test_stripes=False'
    checkpoint = run_training(dataset_root, tmp_path / 'first', *options) / 'epoch_1.pth'
    run_training(dataset_root, tmp_path / 'resumed', *options, '--resume', checkpoint)
    first, resumed = probes
    assert resumed.epoch_counts.tolist() == [2] * 5
    assert resumed.random_values == first.random_values[1:] != first.random_values[:1]
    inferencer = VIReIDInferencer(str(checkpoint), precision='float32')
    expected = [
        inferencer(sorted(dataset_root.glob(f'figures/00[0-4]_{modality}_*')), modality)
        for modality in ('visible', 'infrared')
    ]
    expected = torch.cat(expected)
    assert_close(resumed.epochs[0]['extract_features'], expected, atol=1e-4, rtol=0)


def test_fine_tuning_resets_the_state(dataset_root, mutable_dataset_root, tmp_path, probes):
    options = PROBE_OPTION, 'train_cfg.max_epochs=1'
    checkpoint = run_training(dataset_root, tmp_path / 'first', *options) / 'epoch_1.pth'
    edit_annotations(mutable_dataset_root, lambda row: row['identity'] != '000')
    run_training(mutable_dataset_root, tmp_path / 'tuned', *options, f'load_from={checkpoint}')
    weights = load_last_checkpoint(tmp_path / 'tuned')['state_dict']
    assert weights['heads.probe.epoch_counts'].tolist() == [1] * 4


def test_evaluation_calls_no_callback(dataset_root, tmp_path, probes):
    run_training(dataset_root, tmp_path / 'train', PROBE_OPTION, 'train_cfg.max_epochs=1')
    run_evaluation(tmp_path / 'train/epoch_1.pth', dataset_root, tmp_path / 'test', PROBE_OPTION)
    assert [hasattr(probe, 'info') for probe in probes] == [True, False]


def test_parameter_from_init_state_is_rejected(dataset_root, tmp_path, monkeypatch):
    class LateParameterHead(nn.Module):
        def init_state(self, info):
            self.classifier = nn.Linear(info.channels, info.camera_count)

    monkeypatch.setitem(MODELS.module_dict, 'ProbeHead', LateParameterHead)
    with assert_cli_error(r'model\.heads\.probe: init_state created a parameter'):
        run_training(dataset_root, tmp_path, PROBE_OPTION)
