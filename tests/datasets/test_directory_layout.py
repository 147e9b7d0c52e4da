import pytest

from mucg_plugin import MUCGError
from mucg_plugin.datasets import CustomVIReID

BASE_PATHS = ['train/infrared/night/0.jpg', 'test/visible/9/0.jpg', 'test/infrared/9/0.jpg']
FLAT_PATHS = ['train/visible/1/0.jpg', 'train/visible/2/0.jpg']


def read_layout(root, *paths):
    for path in (*BASE_PATHS, *paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    dataset = CustomVIReID(root)
    dataset.validate()
    return dataset


def list_nested_paths(outer_names, inner_names):
    return [
        f'train/visible/{outer}/{inner}/0.jpg' for outer in outer_names for inner in inner_names
    ]


@pytest.mark.parametrize(
    'paths',
    [
        list_nested_paths(['cam1', 'cam2', 'cam3'], '12'),
        list_nested_paths(['gate', 'lobby'], '123'),
        list_nested_paths('12', '345'),
        ['train/visible/Camera 1/001.jpg', 'train/visible/Camera 2/001.jpg'],
    ],
)
def test_cameras_at_the_identity_level_are_rejected(tmp_path, paths):
    with pytest.raises(MUCGError, match=f'{paths[0]}: .* may be a camera'):
        read_layout(tmp_path, *paths)


@pytest.mark.parametrize('cameras', [['gate', 'lobby'], ['cam1', 'cam2', 'cam3', 'cam4']])
def test_cameras_below_the_identity_level_are_accepted(tmp_path, cameras):
    identities = ['Ann', 'Cam Lee', 'Cameron']
    assert read_layout(tmp_path, *list_nested_paths(identities, cameras)).identities == identities


@pytest.mark.parametrize(
    ('path', 'message'),
    [
        ('annotations.xlsx', 'annotations.xlsx would be ignored'),
        ('annotations.csv.csv', 'annotations.csv.csv would be ignored'),
        ('Annotations (1).csv', r'Annotations \(1\).csv would be ignored'),
        ('train/annotations.csv', 'train/annotations.csv would be ignored'),
        ('dev/visible/5/0.jpg', 'dev: the directory has images'),
        ('train/0.jpg', 'train/0.jpg: the image must be under'),
        ('train/infrared/night/9/0.jpg', "night/9: identity '9' is in both train and test"),
    ],
)
def test_entry_that_would_be_ignored_is_rejected(tmp_path, path, message):
    with pytest.raises(MUCGError, match=message):
        read_layout(tmp_path, *FLAT_PATHS, path)


def test_entries_without_images_are_ignored(tmp_path):
    dataset = read_layout(tmp_path, *FLAT_PATHS, 'notes/a.txt', '.old/0.jpg', 'answers.csv')
    assert dataset.get_split_counts('train') == (2, 2, 1)


def test_normal_forms_of_a_directory_name_are_one_identity(tmp_path):
    paths = 'test/visible/Zo\xeb/0.jpg', 'test/infrared/Zoe\u0308/0.jpg'
    dataset = read_layout(tmp_path, *FLAT_PATHS, *paths)
    assert {record.identity for record in dataset.index.test} == {'9', 'Zo\xeb'}
