import shutil

import pytest
from support import (
    edit_annotations,
    have_equal_weights,
    is_infrared_training,
    read_csv,
    read_log,
    read_run_results,
    run_training,
)

from mucg_plugin import MUCGError
from mucg_plugin.datasets import CustomVIReID


def test_directory_layout_trains_like_the_csv(dataset_root, trained_work_dir, tmp_path):
    root = tmp_path / 'my cameras'
    for row in read_csv(dataset_root / 'annotations.csv'):
        subpath = 'night 1/gate' if is_infrared_training(row) else row['identity']
        directory = (
            root
            / row['split'].title()
            / {'visible': 'RGB'}.get(row['modality'], 'infrared')
            / subpath
        )
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(dataset_root / row['path'], directory / row['path'].split('/')[1].upper())
        for system_file in ('Thumbs.db', '.DS_Store', '._0.png', '../.DS_Store'):
            (directory / system_file).write_text('junk')
    work_dir = run_training(root, tmp_path / 'run')
    assert have_equal_weights(work_dir, trained_work_dir)
    assert read_run_results(work_dir)['metrics'] == read_run_results(trained_work_dir)['metrics']


def test_minimal_dataset_without_a_test_split_trains(mutable_dataset_root, tmp_path):
    kept_names = ('000_visible', '001_visible_0', '001_infrared_0')
    edit_annotations(
        mutable_dataset_root, lambda row: any(name in row['path'] for name in kept_names)
    )
    work_dir = run_training(
        mutable_dataset_root, tmp_path / 'run', 'train_dataloader.batch_size=32'
    )
    assert read_run_results(work_dir)['metrics'] == {}
    assert 'nothing was scored' in read_log(work_dir)


def test_empty_root_error_names_the_converters(tmp_path):
    with pytest.raises(MUCGError, match=r'convert-ward.*convert-msrs'):
        CustomVIReID(tmp_path)


def test_annotated_path_in_another_normal_form_is_found(mutable_dataset_root):
    (mutable_dataset_root / 'figures').rename(mutable_dataset_root / 'came\u0301ra')
    edit_annotations(
        mutable_dataset_root,
        lambda row: row.update(path=row['path'].replace('figures', 'cam\xe9ra')),
    )
    dataset = CustomVIReID(mutable_dataset_root)
    assert dataset.files.inspect_images(dataset.records) == []


def test_two_annotations_files_are_rejected(mutable_dataset_root):
    shutil.copy(mutable_dataset_root / 'annotations.csv', mutable_dataset_root / 'Annotations.csv')
    with pytest.raises(MUCGError, match=r'both Annotations\.csv and annotations\.csv'):
        CustomVIReID(mutable_dataset_root)
