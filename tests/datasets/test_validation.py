import multiprocessing
import shutil

import pytest
from support import (
    assert_cli_error,
    edit_annotations,
    is_infrared_training,
    read_csv,
    run_cli,
    run_training,
    save_csv,
)

from mucg_plugin import MUCGError
from mucg_plugin.datasets import CustomVIReID
from mucg_plugin.datasets.validation import map_in_workers


def test_all_errors_are_reported_together_before_the_first_step(mutable_dataset_root, tmp_path):
    rows = read_csv(mutable_dataset_root / 'annotations.csv')
    (mutable_dataset_root / rows[0]['path']).unlink()
    (mutable_dataset_root / rows[-2]['path']).write_text('not an image')
    rows[30]['identity'] = rows[33]['identity'] = '001'
    rows[-1]['identity'] = 'infrared_only'
    save_csv(mutable_dataset_root / 'annotations.csv', [*rows, rows[1]])
    pattern = (
        r'(?s)row 50: .*duplicate of annotations.csv row 3.*row 32: .*both train and test'
        r'.*row 2: .*missing.*row 48: .*unreadable.*row 49: .*no match'
    )
    with assert_cli_error(pattern, lines=6):
        run_cli('check-data', 'mucg_custom', '--data-root', mutable_dataset_root)
    with assert_cli_error(pattern, lines=6):
        run_training(mutable_dataset_root, tmp_path / 'run')
    assert not list(tmp_path.glob('run/*.pth'))


def check_data(root, *options):
    return run_cli('check-data', 'mucg_custom', '--data-root', root, *options)


def rename_identity(root, path_part, identity):
    edit_annotations(
        root, lambda row: path_part not in row['path'] or row.update(identity=identity)
    )


@pytest.mark.parametrize(
    ('source', 'target', 'message'),
    [
        ('000_visible_0', '005_visible_0', 'in both train and test'),
        ('000_infrared_0', '005_infrared_0', 'in both train and test'),
        ('005_visible_0', '005_infrared_0', 'both visible and infrared'),
        ('000_visible_0', '001_visible_0', "identities '000' and '001'"),
    ],
)
def test_conflicting_copy_is_rejected(mutable_dataset_root, source, target, message):
    images = mutable_dataset_root / 'figures'
    shutil.copy(images / f'{source}.png', images / f'{target}.png')
    with assert_cli_error(f'{target}.png: same content as .*{source}.png.*{message}'):
        check_data(mutable_dataset_root)


def test_copy_within_an_identity_and_modality_is_accepted(mutable_dataset_root):
    images = mutable_dataset_root / 'figures'
    shutil.copy(images / '005_visible_0.png', images / '005_visible_1.png')
    assert 'is valid' in check_data(mutable_dataset_root)


def test_copy_in_a_separate_test_root_is_rejected(dataset_root, mutable_dataset_root):
    images = mutable_dataset_root / 'figures'
    shutil.copy(images / '000_visible_0.png', images / '005_visible_0.png')
    options = [
        f'train_dataloader.dataset.data_root={dataset_root}',
        f'test_dataloader.dataset.data_root={mutable_dataset_root}',
    ]
    with assert_cli_error('same content as a training image.*005_visible_0'):
        run_cli('check-data', 'mucg_custom', '--cfg-options', *options)


def test_test_identity_in_an_infrared_training_row_is_rejected(mutable_dataset_root):
    rename_identity(mutable_dataset_root, '000_infrared_0', '005')
    with pytest.raises(MUCGError, match=r"'005' is in both train and test.*000_infrared_0"):
        CustomVIReID(mutable_dataset_root).validate()


@pytest.mark.parametrize(
    ('path_part', 'identity', 'other'),
    [
        ('003_visible_2', '3', '003'),
        ('003_visible_2', '3.0', '003'),
        ('003_visible_2', '003\u200b', '003'),
        ('007_', '3', '003'),
        ('000_infrared_0', '7', '007'),
    ],
)
def test_two_spellings_of_an_identity_are_rejected(
    mutable_dataset_root, path_part, identity, other
):
    rename_identity(mutable_dataset_root, path_part, identity)
    with pytest.raises(MUCGError, match=r'^In .*leading zeros') as error:
        CustomVIReID(mutable_dataset_root).validate()
    assert repr(identity) in str(error.value)
    assert repr(other) in str(error.value)


@pytest.mark.parametrize('path_part', ['000_', '007_'])
@pytest.mark.parametrize('identity', ['-1', '0000', 'NA', '#N/A', 'Unknown'])
def test_reserved_identity_is_rejected(mutable_dataset_root, path_part, identity):
    rename_identity(mutable_dataset_root, path_part, identity)
    with pytest.raises(MUCGError, match=f"identity '{identity}' conventionally marks junk"):
        CustomVIReID(mutable_dataset_root).validate()


@pytest.mark.parametrize(('identity', 'allow'), [('0000', True), ('Nan', False), ('0', False)])
def test_real_identity_is_trained(mutable_dataset_root, identity, allow):
    rename_identity(mutable_dataset_root, '000_', identity)
    dataset = CustomVIReID(mutable_dataset_root, allow_reserved_identities=allow)
    dataset.validate()
    assert identity in dataset.identities


def test_check_data_requires_infrared_images_unless_visible_only(mutable_dataset_root):
    edit_annotations(mutable_dataset_root, lambda row: not is_infrared_training(row))
    with assert_cli_error('no infrared training images'):
        check_data(mutable_dataset_root)
    option = 'train_dataloader.batch_sampler.visible_only=True'
    assert 'is valid' in check_data(mutable_dataset_root, '--cfg-options', option)


def test_many_images_are_read_in_a_daemonic_process():
    with multiprocessing.get_context('fork').Pool(1) as pool:
        assert pool.apply(map_in_workers, (abs, range(-5000, 0))) == [*range(5000, 0, -1)]
