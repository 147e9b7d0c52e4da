import shutil

import pytest
from support import assert_cli_error, edit_annotations, read_csv, run_cli

from mucg_plugin import MUCGError
from mucg_plugin.datasets import CustomVIReID


def move_to_val(root, *path_parts):
    edit_annotations(
        root,
        lambda row: (
            not any(part in row['path'] for part in path_parts) or row.update(split='Validation')
        ),
    )
    return root


def check_data(root, config='mucg_custom'):
    return run_cli('check-data', config, '--data-root', root)


def test_val_rows_are_neither_trained_on_nor_tested(mutable_dataset_root):
    root = move_to_val(mutable_dataset_root, '004_', '005_')
    assert {
        split: {record.identity for record in CustomVIReID(root, split, val_fraction=0.5).records}
        for split in ('train', 'val', 'test')
    } == {'train': {'', '000', '001', '002', '003'}, 'val': {'004', '005'}, 'test': {'006', '007'}}


def test_val_directory_equals_val_rows(mutable_dataset_root, tmp_path):
    root = move_to_val(mutable_dataset_root, '004_', '005_')
    for row in read_csv(root / 'annotations.csv'):
        directory = tmp_path / 'layout' / row['split'] / row['modality'] / row['identity']
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / row['path'], directory)
    assert check_data(tmp_path / 'layout') == check_data(root)
    assert ['val', '2', '6', '6'] in [
        line.replace('|', ' ').split() for line in check_data(root).splitlines()
    ]


@pytest.mark.parametrize(
    ('identity', 'splits'), [('000', 'train and val'), ('005', 'val and test')]
)
def test_identity_in_two_splits_is_rejected(mutable_dataset_root, identity, splits):
    move_to_val(mutable_dataset_root, f'{identity}_visible_0', f'{identity}_infrared_0')
    with assert_cli_error(f"identity '{identity}' is in both {splits}"):
        check_data(mutable_dataset_root)


def test_copy_of_a_test_image_in_val_is_rejected(mutable_dataset_root):
    images = move_to_val(mutable_dataset_root, '004_') / 'figures'
    shutil.copy(images / '005_visible_0.png', images / '004_visible_0.png')
    with assert_cli_error('the image is in both val and test'):
        check_data(mutable_dataset_root)


def test_missing_val_split_is_rejected(dataset_root):
    with pytest.raises(MUCGError, match='no val split; add one, or set val_fraction'):
        CustomVIReID(dataset_root, 'val').validate()
