from support import (
    assert_cli_error,
    edit_annotations,
    run_evaluation,
    run_training,
)

from mucg_plugin.datasets.synthetic import generate_synthetic_dataset


def test_training_identities_in_test_split_are_rejected(
    trained_work_dir, mutable_dataset_root, tmp_path
):
    def swap_split(row):
        row['split'] = 'train' if row['split'] == 'test' else 'test'

    edit_annotations(mutable_dataset_root, swap_split)
    with assert_cli_error('trained on 5 of the 5 test identities'):
        run_evaluation(trained_work_dir / 'epoch_2.pth', mutable_dataset_root, tmp_path / 'same')
    with assert_cli_error('trained on 5'):
        run_training(
            mutable_dataset_root,
            tmp_path / 'tuned',
            f'load_from={trained_work_dir / "epoch_2.pth"}',
        )


def test_equal_identity_names_in_different_dataset_are_accepted(trained_work_dir, tmp_path):
    generate_synthetic_dataset(
        tmp_path / 'site',
        train_identity_count=0,
        test_identity_count=2,
        images_per_modality=2,
        seed=1,
    )
    assert run_evaluation(trained_work_dir / 'epoch_2.pth', tmp_path / 'site', tmp_path / 'other')[
        'metrics'
    ]
