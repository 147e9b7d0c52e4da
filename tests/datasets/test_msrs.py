import shutil
import zipfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from support import assert_cli_error, read_csv, run_cli

from mucg_plugin.datasets import CustomVIReID
from mucg_plugin.datasets.conversion import open_source
from mucg_plugin.datasets.msrs import crop_instance, find_instances

FRAME_HEIGHT, FRAME_WIDTH = 120, 240
# 35 frames of 10 instances. Each block has two frames or one, and every other block is empty.
FRAME_NUMBERS = [50 * (index // 2) + 24 * (index % 2) for index in range(35)]
BOXES = [(20 + 20 * index, 30, 35 + 20 * index, 90) for index in range(10)]


def draw_labels(*boxes):
    labels = np.zeros((FRAME_HEIGHT, FRAME_WIDTH), np.uint8)
    for left, top, right, bottom in boxes:
        labels[top:bottom, left:right] = 2
    return labels


def write_frame(directory, number, labels, subset='train'):
    """Red encodes x and green encodes y. The infrared intensity is 2 y."""
    y, x = np.indices(labels.shape, np.uint8)
    arrays = {'Segmentation_labels': labels, 'vi': np.dstack([x, y, 0 * x]), 'ir': 2 * y}
    for name, pixels in arrays.items():
        (directory / subset / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / subset / name / f'{number:05d}D.png')


def read_boxes(directory):
    with open_source(directory) as images:
        return {instance.identity: instance.box for instance in find_instances(images)}


def read_images(directory):
    return {path.name: path.read_bytes() for path in (directory / 'images').iterdir()}


@pytest.fixture(scope='module')
def source(tmp_path_factory):
    directory = tmp_path_factory.mktemp('msrs')
    for index, number in enumerate(FRAME_NUMBERS):
        write_frame(directory, number, draw_labels(*BOXES), 'train' if index % 3 else 'test')
    return directory


@pytest.fixture
def source_copy(source, tmp_path):
    return shutil.copytree(source, tmp_path / 'source/MSRS-main')


@pytest.fixture(scope='module')
def converted(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp('converted')
    run_cli('convert-msrs', source, directory, '--split', 1)
    return directory


@pytest.mark.parametrize(
    ('box', 'is_instance'),
    [
        ((10, 10, 30, 66), True),  # height 56
        ((10, 10, 30, 65), False),
        ((10, 10, 50, 74), True),  # aspect ratio 1.6
        ((10, 10, 51, 74), False),
        ((10, 10, 22, 70), True),  # aspect ratio 5
        ((10, 10, 22, 71), False),
        ((1, 10, 21, 70), True),
        ((0, 10, 20, 70), False),
        ((219, 10, 239, 70), True),
        ((220, 10, 240, 70), False),
        ((10, 0, 40, 120), True),  # touches the top and bottom
    ],
)
def test_box_criteria(tmp_path, box, is_instance):
    write_frame(tmp_path, 1, draw_labels(box))
    assert read_boxes(tmp_path) == ({'00001_0': box} if is_instance else {})


def test_components_are_8_connected_and_indexed_from_the_left(tmp_path):
    labels = draw_labels((100, 5, 120, 65), (10, 20, 20, 50), (20, 50, 30, 80))
    labels[10:70, 150:170] = 3
    write_frame(tmp_path, 1, labels)
    assert read_boxes(tmp_path) == {'00001_0': (10, 20, 30, 80), '00001_1': (100, 5, 120, 65)}


def test_frame_gap_counts_from_the_last_frame_with_an_instance(tmp_path):
    for number, subset in ((1, 'train'), (2, 'test'), (3, 'test'), (4, 'train'), (7, 'train')):
        write_frame(tmp_path, number, draw_labels(BOXES[0]), subset)
    write_frame(tmp_path, 6, draw_labels())
    assert list(read_boxes(tmp_path)) == ['00001_0', '00003_0', '00007_0']


@pytest.mark.parametrize('left', [100, 2])
def test_crop_geometry_and_border_replication(tmp_path, left):
    write_frame(tmp_path, 1, draw_labels((left, 20, left + 20, 100)))
    with open_source(tmp_path) as images:
        [instance] = find_instances(images)
        visible, infrared = (np.asarray(crop_instance(images, instance, flag)) for flag in (0, 1))
    rows, columns = np.indices((160, 80))
    expected_x = (left + 10 + (columns - 39.5) * 52 / 80).clip(0)
    expected_y = 60 + (rows - 79.5) * 104 / 160
    np.testing.assert_allclose(visible[..., 0], expected_x, atol=1.5)
    np.testing.assert_allclose(visible[..., 1], expected_y, atol=1.5)
    np.testing.assert_allclose(infrared, 2 * expected_y, atol=1.5)


def test_split_follows_the_block_permutation(converted):
    identities = [
        f'{number:05d}_{index}'
        for position in np.random.default_rng(101).permutation(18)
        for number in FRAME_NUMBERS[2 * position : 2 * position + 2]
        for index in range(10)
    ]
    rows = read_csv(converted / 'annotations.csv')
    assert Counter((row['split'], row['identity'], row['modality']) for row in rows) == {
        (split, identity, modality): 8
        for split, selected in (('train', identities[:100]), ('test', identities[-100:]))
        for identity in selected
        for modality in ('visible', 'infrared')
    }
    assert CustomVIReID(converted).validate() == []


def test_views_have_independent_scales_and_positions(converted):
    scales, offsets = [], []
    for row in read_csv(converted / 'annotations.csv'):
        pixels = np.asarray(Image.open(converted / row['path']))
        is_infrared = row['modality'] == 'infrared'
        assert pixels.shape == ((128, 64) if is_infrared else (128, 64, 3))
        y = pixels[:, 32] / 2 if is_infrared else pixels[:, 32, 1]
        slope, center = np.polyfit(np.linspace(-0.5, 0.5, 257)[1::2], y, 1)
        scales.append(slope / 78)  # the instance crop is 78 pixels high, centered on y = 60
        offsets.append((center - 60) / (78 - slope))
    assert (min(scales), max(scales)) == pytest.approx((0.8, 0.9), abs=0.01)
    assert np.std(offsets) == pytest.approx(12**-0.5, abs=0.02)  # uniform on [-0.5, 0.5]
    for lag in (1, 8, 16, 160):  # the next view, modality, instance and frame
        assert abs(np.corrcoef(scales[lag:], scales[:-lag])[0, 1]) < 0.1


def test_repository_zip_and_another_split_give_the_same_views(source_copy, converted, tmp_path):
    path = shutil.make_archive(tmp_path / 'msrs', 'zip', source_copy.parent)
    with zipfile.ZipFile(path, 'a') as archive:
        for name in (
            'MSRS-main/detection/vi/00003D.png',
            'MSRS-main/train/Segmentation_labels/00004N.png',
            'MSRS-main/train/Segmentation_labels/._00024D.png',
            '__MACOSX/MSRS-main/train/Segmentation_labels/00024D.png',
            # Frame 25 follows frame 24, so none of its files is read.
            *(f'MSRS-main/train/{name}/00025D.png' for name in ('vi', 'ir', 'Segmentation_labels')),
        ):
            archive.writestr(name, b'not an image')
    run_cli('convert-msrs', path, tmp_path / 'out', '--split', 2)
    expected, actual = read_images(converted), read_images(tmp_path / 'out')
    common_names = expected.keys() & actual.keys()
    assert 0 < len(common_names) < 3200
    assert all(actual[name] == expected[name] for name in common_names)


@pytest.mark.parametrize('directory', ['vi', 'ir', 'Segmentation_labels'])
@pytest.mark.parametrize('defect', ['missing', 'truncated'])
def test_missing_or_corrupt_file(source_copy, converted, tmp_path, directory, defect):
    number = read_csv(converted / 'annotations.csv')[0]['identity'][:5]
    [path] = source_copy.glob(f'*/{directory}/{number}D.png')
    if defect == 'missing':
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:60])
    with assert_cli_error(f'{directory}/{number}D.png'):
        run_cli('convert-msrs', source_copy.parent, tmp_path / 'out', '--split', 1)
    assert not list(tmp_path.glob('out/*'))


@pytest.mark.parametrize(
    ('directory', 'message'), [('ir', r'has size \(8, 8\)'), ('Segmentation_labels', 'mode RGB')]
)
def test_wrong_size_or_mode(source_copy, tmp_path, directory, message):
    for path in source_copy.glob(f'*/{directory}/*.png'):
        Image.new('RGB', (8, 8)).save(path)
    with assert_cli_error(message):
        run_cli('convert-msrs', source_copy, tmp_path / 'out')


def test_invalid_arguments(source_copy, converted, tmp_path):
    with assert_cli_error('split must be 0 or greater, not -1'):
        run_cli('convert-msrs', source_copy, tmp_path / 'out', '--split', -1)
    with assert_cli_error(r'already contains annotations\.csv'):
        run_cli('convert-msrs', source_copy, converted)
    with assert_cli_error('no daytime label images'):
        run_cli('convert-msrs', source_copy / 'train/vi', tmp_path / 'out')
    write_frame(source_copy, 24, draw_labels(*BOXES[1:]))
    with assert_cli_error('349 pedestrian instances; expected 350'):
        run_cli('convert-msrs', source_copy, tmp_path / 'out')
    shutil.copytree(source_copy, source_copy.with_name('backup'))
    with assert_cli_error('2 copies of MSRS'):
        run_cli('convert-msrs', source_copy.parent, tmp_path / 'out')


def test_instances_match_the_reference(reference_data):
    with (
        open_source(reference_data / 'msrs/msrs_daytime_persons.zip') as images,
        zipfile.ZipFile(reference_data / 'msrs/msrs_instances.zip') as reference,
    ):
        crops = {
            f'{modality}/{instance.identity}.jpg': crop_instance(images, instance, is_infrared)
            for instance in find_instances(images)
            for modality, is_infrared in (('visible', False), ('infrared', True))
        }
        assert len(crops) == 700
        assert crops.keys() == set(reference.namelist())
        for name, crop in crops.items():
            expected = np.asarray(Image.open(reference.open(name)).convert('L'), float)
            # A shift of half a pixel gives a median error of about 5.
            assert np.abs(np.asarray(crop.convert('L')) - expected).mean() < 2, name
