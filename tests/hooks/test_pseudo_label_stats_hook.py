import torch
from PIL import Image
from support import (
    is_infrared_training,
    read_csv,
    read_log,
    run_training,
)

from mucg_plugin.labeling.statistics import compute_label_statistics, find_collapse_warnings
from mucg_plugin.structures.pseudo_labels import InfraredPredictions, PseudoLabels


def test_statistics_are_written_to_tensorboard(dataset_root, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run_training(dataset_root, tmp_path, 'visualizer.vis_backends.0.type=TensorboardVisBackend')
    events = EventAccumulator(str(next(tmp_path.glob('*/vis_data')))).Reload()
    expected = {'churn', 'largest_class', 'mixture_clean_mean', 'dimg_visible_weight', 'accuracy'}
    assert {f'labels/{name}' for name in expected} <= set(events.Tags()['scalars'])


def test_constant_features_log_warning_and_training_completes(
    mutable_dataset_root, trained_work_dir, tmp_path
):
    for row in filter(is_infrared_training, read_csv(mutable_dataset_root / 'annotations.csv')):
        Image.new('L', (32, 64), 90).save(mutable_dataset_root / row['path'])
    assert 'constant feature' in read_log(run_training(mutable_dataset_root, tmp_path / 'run'))
    assert 'collapse' not in read_log(trained_work_dir)


def test_low_class_diversity_gives_warning():
    state = PseudoLabels(torch.arange(100) % 2, is_annotated=torch.zeros(100, dtype=torch.bool))
    state.predictions = InfraredPredictions(torch.eye(100), torch.zeros(100, 20))
    (warning,) = find_collapse_warnings(compute_label_statistics(state, class_count=20))
    assert 'a few classes (class_diversity=0.10)' in warning


def test_unlabeled_images_are_not_counted_as_confident():
    state = PseudoLabels(
        torch.tensor([-1, -1, -1, 1]), is_annotated=torch.zeros(4, dtype=torch.bool)
    )
    statistics = compute_label_statistics(state, class_count=2)
    assert (statistics['confident_share'], statistics['unlabelled_share']) == (0.25, 0.75)
