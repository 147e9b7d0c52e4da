import shutil

import pytest
from support import (
    assert_cli_error,
    edit_annotations,
    is_infrared_training,
    run_evaluation,
    run_training,
)

from mucg_plugin import MUCGError
from mucg_plugin.datasets import CustomVIReID
from mucg_plugin.datasets.identity_overlap import build_training_metadata, check_identity_overlap


def test_regdb_checkpoint_is_rejected_on_another_trial(make_dataset, tmp_path):
    root = make_dataset('regdb')
    checkpoint = run_training(root, tmp_path / 'run', config='mucg_regdb') / 'epoch_2.pth'
    with assert_cli_error('trained on . of the 6 test identities'):
        run_evaluation(checkpoint, root, tmp_path / 'test', 'trial=2', config='mucg_regdb')
    assert not (tmp_path / 'test/results.json').exists()


@pytest.mark.parametrize('kept_name', ['_visible_0', '_infrared_1'])
def test_renumbered_training_images_are_rejected(dataset_root, mutable_dataset_root, kept_name):
    def move_to_test(row):
        if row['split'] == 'test' or kept_name not in row['path']:
            return False
        row.update(split='test', identity=f'1{row["identity"]}')

    edit_annotations(mutable_dataset_root, move_to_test)
    trained_on = [build_training_metadata(CustomVIReID(dataset_root))]
    with pytest.raises(MUCGError, match=f'5 test images have the same content.*000{kept_name}'):
        check_identity_overlap(trained_on, CustomVIReID(mutable_dataset_root, 'test'))


def test_other_images_of_a_training_identity_are_rejected(dataset_root, mutable_dataset_root):
    trained_on = [build_training_metadata(CustomVIReID(dataset_root))]
    trained_on[0]['people'] = ['005']
    with pytest.raises(MUCGError, match=r"1 of the 3 test identities \(first '005'"):
        check_identity_overlap(trained_on, CustomVIReID(mutable_dataset_root, 'test'))


def test_training_stops_if_a_test_image_is_a_training_image(mutable_dataset_root, tmp_path):
    edit_annotations(
        mutable_dataset_root, lambda row: not is_infrared_training(row) or row.update(identity='')
    )
    images = mutable_dataset_root / 'figures'
    shutil.copy(images / '006_infrared_1.png', images / '000_infrared_0.png')
    with assert_cli_error('same content as a training image.*006_infrared_1'):
        run_training(mutable_dataset_root, tmp_path / 'run')
    assert not list(tmp_path.glob('run/*.pth'))
