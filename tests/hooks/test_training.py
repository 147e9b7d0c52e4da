"""End-to-end tests of which inputs affect training."""

import pytest
import torch
from support import (
    assert_cli_error,
    edit_annotations,
    have_equal_weights,
    is_infrared_training,
    load_last_checkpoint,
    read_run_results,
    run_training,
)

from mucg_plugin.visualization.history import read_history


def clear_infrared_identity(row):
    if is_infrared_training(row):
        row['identity'] = ''


@pytest.mark.parametrize('config', ['mucg_custom', 'mucg_plus_custom', 'ward/dpis'])
def test_infrared_ground_truth_does_not_affect_weights(
    dataset_root, mutable_dataset_root, tmp_path, config
):
    edit_annotations(mutable_dataset_root, clear_infrared_identity)
    labeled = run_training(
        dataset_root, tmp_path / 'labeled', 'default_hooks.scan.begin=1', config=config
    )
    unlabeled = run_training(
        mutable_dataset_root, tmp_path / 'unlabeled', 'default_hooks.scan.begin=1', config=config
    )
    assert have_equal_weights(labeled, unlabeled)
    assert read_run_results(labeled)['infrared_labels_used'] == 0
    assert 'labels/accuracy' in read_history(labeled).keys() - read_history(unlabeled).keys()


def test_supervised_baseline_uses_only_ground_truth_labels(mutable_dataset_root, tmp_path):
    edit_annotations(
        mutable_dataset_root, lambda row: row['identity'] != '004' or clear_infrared_identity(row)
    )
    work_dir = run_training(
        mutable_dataset_root, tmp_path / 'partially_labeled', config='ward/supervised'
    )
    labels = load_last_checkpoint(work_dir)['mucg']['pseudo_labels'][0]['labels']
    assert labels.tolist() == [label for label in (0, 1, 2, 3, -1) for _ in range(3)]
    assert read_run_results(work_dir)['infrared_labels_used'] == 12
    edit_annotations(mutable_dataset_root, clear_infrared_identity)
    with assert_cli_error('the data has none'):
        run_training(mutable_dataset_root, tmp_path / 'unlabeled', config='ward/supervised')


def test_visible_only_baseline_ignores_infrared_images(
    dataset_root, mutable_dataset_root, tmp_path
):
    edit_annotations(mutable_dataset_root, lambda row: not is_infrared_training(row))
    work_dirs = [
        run_training(root, tmp_path / str(n), config='ward/visible_only')
        for n, root in enumerate((dataset_root, mutable_dataset_root))
    ]
    assert have_equal_weights(*work_dirs)
    assert not any(
        'infrared_stem' in key for key in load_last_checkpoint(work_dirs[0])['state_dict']
    )


def test_pseudo_labels_start_with_confidence_1_and_update_after_first_epoch(trained_work_dir):
    first, second = (
        torch.load(trained_work_dir / f'epoch_{n}.pth', weights_only=True)['mucg']['pseudo_labels'][
            0
        ]
        for n in (1, 2)
    )
    assert (first['confidence'] == 1).all()
    assert second['confidence'].min() < 0.5 < second['confidence'].max()
    churn = (first['labels'] != second['labels']).float().mean()
    assert read_history(trained_work_dir)['labels/churn'][2] == pytest.approx(churn) != 0


def test_different_seed_gives_different_weights(dataset_root, trained_work_dir, tmp_path):
    assert not have_equal_weights(
        run_training(dataset_root, tmp_path, 'randomness.seed=1'), trained_work_dir
    )
