import math
from types import SimpleNamespace

import pytest
import torch
from PIL import Image, ImageOps
from support import (
    assert_cli_error,
    build_model,
    edit_annotations,
    have_equal_weights,
    load_last_checkpoint,
    read_log,
    read_run_results,
    run_cli,
    run_training,
)

from mucg_plugin.checkpoint.schema import build_slim_checkpoint
from mucg_plugin.datasets.synthetic import generate_synthetic_dataset
from mucg_plugin.hooks import (
    LabelAdmissionHook,
    WeightAnchorHook,
    centroid_inference_hook,
    descriptor_hook,
    label_admission_hook,
    labeling_hook,
)
from mucg_plugin.hooks.image_embedding import embed_images
from mucg_plugin.labeling import sampling
from mucg_plugin.structures.pseudo_labels import (
    NO_LABEL,
    InfraredPredictions,
    PseudoLabels,
    TopScores,
)
from mucg_plugin.visualization.history import read_history


@pytest.fixture(scope='module')
def work_dir(dataset_root, tmp_path_factory):
    return run_training(dataset_root, tmp_path_factory.mktemp('plus'), config='mucg_plus_custom')


def test_first_epoch_has_labels_from_a_backbone_without_pretraining(tmp_path):
    generate_synthetic_dataset(tmp_path / 'data', 20, 2, images_per_modality=6)
    for path in (tmp_path / 'data').glob('figures/*_visible_*'):  # a sensor of reversed polarity
        negative = ImageOps.invert(Image.open(path).convert('L'))
        negative.save(path.with_name(path.name.replace('visible', 'infrared')))
    options = 'train_cfg.max_epochs=1', 'default_hooks.admission.enable=False'
    run_training(tmp_path / 'data', tmp_path / 'run', *options, config='mucg_plus_custom')
    assert read_history(tmp_path / 'run')['labels/precision'][1] > 0.4  # chance is 0.05


def test_estimate_is_in_results_log_and_report(work_dir, tmp_path):
    accuracy = read_run_results(work_dir)['estimated_label_accuracy']
    run_cli('report', work_dir, '--out', tmp_path / 'report.html')
    for text in (read_log(work_dir), (tmp_path / 'report.html').read_text()):
        assert f'an estimated {accuracy:.0%} of the pseudo-labels' in text


def test_descriptor_hook_does_not_affect_the_weights_of_mucg(
    trained_work_dir, dataset_root, tmp_path
):
    run_training(dataset_root, tmp_path, 'default_hooks.descriptor.type=EmptyCacheHook')
    assert have_equal_weights(trained_work_dir, tmp_path)
    assert read_run_results(trained_work_dir).keys() - read_run_results(tmp_path).keys() == {
        'estimated_label_accuracy'
    }


def test_weights_do_not_depend_on_test_images(work_dir, mutable_dataset_root, tmp_path):
    edit_annotations(mutable_dataset_root, lambda row: row['split'] == 'train')
    run_training(mutable_dataset_root, tmp_path / 'run', config='mucg_plus_custom')
    assert have_equal_weights(work_dir, tmp_path / 'run')


def test_checkpoint_with_averaged_weights_has_the_last_calibration(
    work_dir, dataset_root, tmp_path
):
    option = 'default_hooks.ema.type=EMAHook'
    run_training(dataset_root, tmp_path, option, config='mucg_plus_custom')
    actual, expected = (load_last_checkpoint(run)['state_dict'] for run in (tmp_path, work_dir))
    key = 'encoder.embedder.grid_projection.weight'
    assert actual[key].equal(expected[key])


@pytest.mark.parametrize('schedule_factor', [1, 0.1])
def test_anchor_decays_the_early_stages_with_its_time_constant(schedule_factor):
    model, hook = build_model('mucg_plus_custom'), WeightAnchorHook(time_constant=4)
    optimizer = SimpleNamespace(param_groups=[{'initial_lr': 0.5, 'lr': 0.5 * schedule_factor}])
    runner = SimpleNamespace(model=model, optim_wrapper=SimpleNamespace(optimizer=optimizer))
    initial = {name: value.detach().clone() for name, value in model.named_parameters()}
    for runner.epoch in range(round(4 / schedule_factor)):
        hook.before_train_epoch(runner)
        if runner.epoch == 0:
            for parameter in model.parameters():
                parameter.data += 1
        hook.after_train_epoch(runner)
    for name, parameter in model.named_parameters():
        is_early = '.backbone.' in name and '.layer4.' not in name
        expected = initial[name] + (1 / math.e if is_early else 1)
        torch.testing.assert_close(parameter.data, expected)


def test_anchor_follows_the_scheduler_and_stays_out_of_the_slim_checkpoint(dataset_root, tmp_path):
    # The first epoch of the warm-up has a schedule factor of 0.1.
    options = 'train_cfg.max_epochs=1', 'default_hooks.anchor.time_constant=0.1'
    runs = [
        run_training(
            dataset_root,
            tmp_path / str(x),
            *options,
            f'default_hooks.anchor.enable={x}',
            config='mucg_plus_custom',
        )
        for x in (True, False)
    ]
    anchored, unanchored = map(load_last_checkpoint, runs)
    key = 'encoder.backbone.network.conv1.weight'
    anchor = anchored['mucg']['anchor_weights'][key]
    assert not unanchored['state_dict'][key].equal(anchor)
    expected = anchor + (unanchored['state_dict'][key] - anchor) / math.e
    torch.testing.assert_close(anchored['state_dict'][key], expected, atol=1e-7, rtol=0)
    assert 'anchor_weights' not in build_slim_checkpoint(anchored)['mucg']


def test_reused_sample_features_equal_a_new_pass(dataset_root, tmp_path, monkeypatch):
    cached_fractions = []

    def compare_passes(runner, indices, embed, cached):
        features = embed_images(runner, indices, embed, cached=cached)
        torch.testing.assert_close(
            features, embed_images(runner, indices, embed), atol=1e-4, rtol=0
        )
        cached_fractions.append(len(cached.indices) / len(indices))
        return features

    monkeypatch.setattr(centroid_inference_hook, 'embed_images', compare_passes)
    monkeypatch.setattr(sampling, '_MAX_CALIBRATION_CLASSES', 3)
    run_training(dataset_root, tmp_path, 'train_cfg.max_epochs=3', config='mucg_plus_custom')
    assert len(cached_fractions) == 2
    assert all(0 < fraction < 1 for fraction in cached_fractions)


def test_too_many_infrared_images(dataset_root, tmp_path, monkeypatch):
    monkeypatch.setattr(descriptor_hook, 'MAX_DESCRIPTOR_IMAGES', 14)
    with assert_cli_error('Too many infrared training images for MUCG.: 15'):
        run_training(dataset_root, tmp_path / 'plus', config='mucg_plus_custom')
    results = read_run_results(run_training(dataset_root, tmp_path / 'mucg'))
    assert 'estimated_label_accuracy' not in results


def test_untrained_baseline_keeps_the_initial_backbone(dataset_root, tmp_path):
    weights = []
    for step_count in (1, 3):
        option = f'train_dataloader.batch_sampler.steps_per_epoch={step_count}'
        run = tmp_path / str(step_count)
        run_training(dataset_root, run, option, config='mucg_custom+baselines/untrained')
        state_dict = load_last_checkpoint(run)['state_dict']
        weights.append({key: value for key, value in state_dict.items() if '.backbone.' in key})
        assert read_run_results(run)['infrared_labels_used'] == 0
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert read_run_results(run)['metrics'] == read_run_results(tmp_path / '1')['metrics']


@pytest.mark.parametrize(('epoch', 'expected_count'), [(0, 5), (24, 8), (30, 10)])
def test_admission_keeps_the_highest_logits(epoch, expected_count, monkeypatch):
    # The descriptor confirms 5 of the 10 labels that are not annotated.
    state = PseudoLabels(torch.zeros(11, dtype=torch.long), torch.arange(11) == 0)
    state.descriptor_scores = TopScores.from_matrix(8 * torch.eye(20)[torch.arange(11) % 2])
    logits = torch.arange(11.0)[:, None].repeat(1, 20)
    state.predictions = InfraredPredictions(logits, logits)
    monkeypatch.setattr(label_admission_hook, 'is_training', lambda runner: True)
    monkeypatch.setattr(labeling_hook, 'get_pseudo_label_states', lambda runner: [state])
    LabelAdmissionHook().before_train_epoch(SimpleNamespace(epoch=epoch, max_epochs=100))
    expected = [0] + [NO_LABEL] * (10 - expected_count) + [0] * expected_count
    assert state.labels.tolist() == expected
