import pytest
from PIL import Image

from mucg_plugin import MUCGError
from mucg_plugin.datasets.discovery import find_images


@pytest.fixture
def root(tmp_path):
    for identity in 'ab':
        (tmp_path / 'data/train' / identity).mkdir(parents=True)
        (tmp_path / 'data/train' / identity / '0.jpg').touch()
    return tmp_path / 'data'


def test_jfif_files_are_listed_and_other_files_are_skipped(root):
    for name in ('1.JFIF', 'notes.txt', 'Thumbs.db'):
        (root / 'train/a' / name).touch()
    assert list(find_images(root, 'train/a')) == ['train/a/0.jpg', 'train/a/1.JFIF']


@pytest.mark.parametrize(('name', 'file_format'), [('1.gif', 'GIF'), ('1', 'JPEG')])
def test_image_without_a_supported_suffix_is_rejected(root, name, file_format):
    Image.new('L', (4, 8)).save(root / 'train/a' / name, file_format)
    with pytest.raises(MUCGError, match=f'a/{name} is an image without a supported suffix'):
        list(find_images(root))


@pytest.mark.parametrize('target', ['.', '..', '../..', '../../..', '../b'])
def test_link_that_repeats_a_directory_is_rejected(root, target):
    (root / 'train/a/link').symlink_to(target)
    with pytest.raises(MUCGError, match=r'a/link.* the same directory'):
        list(find_images(root, 'train'))


def test_link_to_an_outside_directory_is_followed(root, tmp_path):
    (root / 'train/b').symlink_to((root / 'train/b').rename(tmp_path / 'storage'))
    assert list(find_images(root)) == ['train/a/0.jpg', 'train/b/0.jpg']


def test_broken_link_is_rejected(root):
    (root / 'train/c').symlink_to('missing')
    with pytest.raises(MUCGError, match='train/c is a broken symbolic link'):
        list(find_images(root))
