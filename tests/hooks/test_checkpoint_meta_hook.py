from support import (
    load_last_checkpoint,
    run_training,
)

from mucg_plugin.datasets.synthetic import generate_synthetic_dataset


def test_fine_tuning_appends_to_training_metadata(trained_work_dir, tmp_path):
    generate_synthetic_dataset(
        tmp_path / 'site',
        train_identity_count=3,
        test_identity_count=2,
        images_per_modality=2,
        seed=1,
    )
    work_dir = run_training(
        tmp_path / 'site', tmp_path / 'run', f'load_from={trained_work_dir / "epoch_2.pth"}'
    )
    assert [
        len(entry['people']) for entry in load_last_checkpoint(work_dir)['mucg']['trained_on']
    ] == [
        5,
        3,
    ]
