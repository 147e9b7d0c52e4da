import shutil

import pytest
import torch
from mmengine.logging import MessageHub
from PIL import Image
from support import (
    assert_cli_error,
    have_equal_weights,
    read_log,
    read_run_results,
    run_cli,
    run_evaluation,
    run_training,
)

from mucg_plugin.checkpoint import best
from mucg_plugin.evaluation.metric import VIReIDMetric
from mucg_plugin.evaluation.results import format_results
from mucg_plugin.visualization import figures
from mucg_plugin.visualization.tables import ExperimentSummary

# With patience=2, epoch 2 is the best, and training stops after epoch 4 of 5.
SCORES = {1: 20.0, 2: 40.0, 3: 30.0, 4: 10.0, 5: 90.0}
BEST_NAME = 'best_ir2vis_mAP_epoch_2.pth'
OPTIONS = (
    'train_cfg.max_epochs=5',
    'train_cfg.val_interval=1',
    'default_hooks.early_stopping.patience=2',
)


class SimulatedKill(BaseException):
    pass


def train_with_scores(root, work_dir, *options, scores=SCORES):
    """Train with `scores` as the validation mAP. An epoch that has none is killed in validation."""
    compute_metrics = VIReIDMetric.compute_metrics

    def replace_score(metric, features):
        metrics, hub = compute_metrics(metric, features), MessageHub.get_current_instance()
        if hub.get_info('loop_stage') != 'val':
            return metrics
        if (epoch := hub.get_info('epoch') + 1) not in scores:
            raise SimulatedKill
        return {**metrics, 'ir2vis/mAP': scores[epoch]}

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(VIReIDMetric, 'compute_metrics', replace_score)
        return run_training(root, work_dir, *OPTIONS, *options, config='mucg_custom+validation')


@pytest.fixture(scope='module')
def validated_run(dataset_root, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp('validated')
    return train_with_scores(dataset_root, work_dir, 'default_hooks.checkpoint.max_keep_ckpts=-1')


def list_best_names(work_dir):
    return [path.name for path in work_dir.glob('best_*')]


def assert_equal_runs(actual, expected):
    assert read_run_results(actual) == read_run_results(expected)
    assert have_equal_weights(actual, expected)
    assert list_best_names(actual) == [BEST_NAME]


def test_results_state_the_epoch_and_its_selection(validated_run):
    results = read_run_results(validated_run)
    assert results['epoch'] == 2
    assert results['epoch_selection'] == {
        'method': 'best_validation',
        'trained_epochs': 4,
        'metric': 'ir2vis/mAP',
        'score': 40,
        'file_name': BEST_NAME,
        'uses_test_identities': False,
    }
    assert 'Epoch 2: the best validation ir2vis/mAP (40.00) of 4 epochs.' in read_log(validated_run)


def test_run_without_validation_states_the_last_epoch(trained_work_dir):
    assert 'Epoch 2: the last one.' in format_results(read_run_results(trained_work_dir))


def test_final_scores_are_those_of_the_best_epoch(dataset_root, validated_run, tmp_path):
    best_results, last_results = (
        run_evaluation(validated_run / name, dataset_root, tmp_path / name)
        for name in ('epoch_2.pth', 'epoch_4.pth')
    )
    actual = read_run_results(validated_run)['metrics']
    assert actual == best_results['metrics'] != last_results['metrics']
    assert last_results['epoch_selection']['method'] == 'checkpoint'


def test_validation_does_not_change_training(dataset_root, validated_run, tmp_path):
    run_training(dataset_root, tmp_path, 'val_fraction=0.1', 'train_cfg.max_epochs=5')
    actual, expected = (
        torch.load(directory / 'epoch_4.pth', weights_only=True)['state_dict']
        for directory in (validated_run, tmp_path)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_resume_after_kills_in_validation_equals_uninterrupted_run(
    dataset_root, validated_run, tmp_path
):
    for last_epoch in (1, 3):
        scores = {epoch: score for epoch, score in SCORES.items() if epoch <= last_epoch}
        with pytest.raises(SimulatedKill):
            train_with_scores(dataset_root, tmp_path, '--resume', scores=scores)
    assert_equal_runs(train_with_scores(dataset_root, tmp_path, '--resume'), validated_run)


def test_resume_rewrites_a_best_file_that_a_kill_prevented(dataset_root, validated_run, tmp_path):
    shutil.copy(validated_run / 'epoch_2.pth', tmp_path)
    shutil.copy(validated_run / 'epoch_1.pth', tmp_path / best.format_best_name('ir2vis/mAP', 1))
    assert_equal_runs(train_with_scores(dataset_root, tmp_path, '--resume'), validated_run)


def test_stopped_run_stays_stopped_and_keeps_its_best_file_in_another_directory(
    dataset_root, validated_run, tmp_path
):
    train_with_scores(dataset_root, tmp_path, '--resume', validated_run / 'epoch_4.pth')
    assert read_run_results(tmp_path) == read_run_results(validated_run)
    assert list_best_names(tmp_path) == list_best_names(validated_run) == [BEST_NAME]


@pytest.mark.parametrize(
    'option',
    [
        'train_cfg.val_begin=2',
        'default_hooks.checkpoint.save_best=vis2ir/mAP',
        'val_evaluator.rerank=True',
    ],
)
def test_resume_rejects_other_validation_settings(dataset_root, validated_run, tmp_path, option):
    with assert_cli_error(f'Cannot resume with other settings: {option.partition("=")[0]}='):
        train_with_scores(dataset_root, tmp_path, option, '--resume', validated_run / 'epoch_3.pth')


def test_resume_rejects_other_validation_images(mutable_dataset_root, validated_run, tmp_path):
    checkpoint = validated_run / 'epoch_3.pth'
    identity = torch.load(checkpoint, weights_only=True)['mucg']['validation']['people'][0]
    Image.new('L', (24, 48), 7).save(mutable_dataset_root / f'figures/{identity}_infrared_0.png')
    with assert_cli_error('The validation images have changed'):
        train_with_scores(mutable_dataset_root, tmp_path / 'run', '--resume', checkpoint)


@pytest.fixture(scope='module')
def run_validated_on_test(dataset_root, tmp_path_factory):
    """A run that validates on the test split, and stops early without `save_best`."""
    options = 'val_dataloader.dataset.split=test', 'default_hooks.checkpoint.save_best=None'
    scores = {1: 30.0, 2: 20.0, 3: 10.0}
    return train_with_scores(dataset_root, tmp_path_factory.mktemp('leak'), *options, scores=scores)


def test_selection_on_test_identities_is_marked(run_validated_on_test, validated_run):
    for work_dir, is_marked in ((run_validated_on_test, True), (validated_run, False)):
        results = read_run_results(work_dir)
        assert results['epoch_selection']['uses_test_identities'] == is_marked
        assert ('scores are inflated' in read_log(work_dir)) == is_marked
        label = ExperimentSummary('run', {}, {}, [results], []).annotated_name
        assert ('test identities' in label) == is_marked


def test_early_stopping_without_save_best_scores_the_last_epoch(run_validated_on_test):
    assert 'Epoch 3: the last one before early stopping.' in read_log(run_validated_on_test)


def test_exported_checkpoint_keeps_the_mark(dataset_root, run_validated_on_test, tmp_path):
    run_cli('export', run_validated_on_test / 'epoch_3.pth', tmp_path)
    results = run_evaluation(tmp_path / 'slim.pth', dataset_root, tmp_path / 'test')
    assert results['epoch_selection']['uses_test_identities']


def test_report_draws_the_validation_curve(validated_run, tmp_path, monkeypatch):
    panels, build_figure = {}, figures.build_panels_figure
    monkeypatch.setattr(
        figures,
        'build_panels_figure',
        lambda curves, xlabel: (
            panels.update(curves) or build_figure(dict([*curves.items()][:1]), xlabel)
        ),
    )
    run_cli('report', validated_run, '--out', tmp_path / 'report.html')
    assert panels['ir2vis/mAP'] == {epoch: SCORES[epoch] for epoch in (1, 2, 3, 4)}
    assert '<h2>Validation</h2>' in (tmp_path / 'report.html').read_text()
