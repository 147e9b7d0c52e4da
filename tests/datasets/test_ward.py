import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import assert_cli_error, read_csv, run_cli

from mucg_plugin.datasets import conversion
from mucg_plugin.datasets.ward import simulate_infrared

COLOR = (51, 102, 25)
EXPECTED_INTENSITIES = {
    'default': (0.8 * 0.2 + 0.2 * 0.4 + 1.5 * 77 / 255) ** 0.5,
    'inverted': 1 - (0.3 * 0.2 + 0.6 * 0.4 + 0.1 * 25 / 255) + 0.7 * (0.2 - 0.4),
}


@pytest.fixture
def source(tmp_path):
    """70 identities with one uniform image from each of cameras 1 and 2, and one excluded crop."""
    directory = tmp_path / 'WARD'
    directory.mkdir()
    stems = [f'{identity:04d}{camera:04d}0001' for identity in range(1, 71) for camera in (1, 2)]
    for stem in [*stems, '003700030010']:
        Image.new('RGB', (6, 16), COLOR).save(directory / f'{stem}.png')
    return directory


def read_files(directory):
    paths = (path for path in directory.rglob('*') if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize('variant', EXPECTED_INTENSITIES)
def test_variant_intensity_and_noise(source, tmp_path, variant):
    options = [] if variant == 'default' else ['--variant', variant]
    run_cli('convert-ward', source, tmp_path / 'out', *options)
    assert len(read_csv(tmp_path / 'out/annotations.csv')) == 140
    gray = np.asarray(Image.open(tmp_path / 'out/images/000100020001.png')) / 255
    noise = np.random.default_rng(100020001).normal(0, 0.02, (128, 64))
    np.testing.assert_allclose(gray, EXPECTED_INTENSITIES[variant] + noise, atol=0.51 / 255)
    assert (np.asarray(Image.open(tmp_path / 'out/images/000100010001.png')) == COLOR).all()


@pytest.mark.parametrize(('variant', 'sigma'), [('default', 1), ('inverted', 1.5)])
def test_variant_blur(variant, sigma):
    rgb = np.full((4000, 21, 3), 64, np.uint8)
    rgb[:, 10] = 230
    profile = simulate_infrared(rgb, 0, variant).mean(axis=0)
    profile -= profile[:3].mean()
    expected = np.exp(-((np.arange(21) - 10) ** 2) / (2 * sigma**2))
    np.testing.assert_allclose(profile / profile[10], expected, atol=0.02)


@pytest.mark.parametrize(
    ('name', 'entry'),
    [
        ('annotations.csv', 'annotations.csv'),
        ('Annotations.CSV', 'Annotations.CSV'),
        ('images/000100010001.png', 'images'),
        ('train/visible/1/a.png', 'train'),
    ],
)
def test_existing_output_is_preserved(source, tmp_path, name, entry):
    path = tmp_path / 'out' / name
    path.parent.mkdir(parents=True)
    path.write_bytes(b'user data')
    with assert_cli_error(f'already contains {entry}'):
        run_cli('convert-ward', source, tmp_path / 'out')
    assert read_files(tmp_path / 'out') == {name: b'user data'}


def test_invalid_arguments(source, tmp_path):
    image_path = source / '000100010001.png'
    with assert_cli_error('split must be 0 or greater, not -1'):
        run_cli('convert-ward', source, tmp_path / 'out', '--split', -1)
    for path in (image_path, tmp_path / 'missing'):
        with assert_cli_error('neither a directory nor a valid zip file'):
            run_cli('convert-ward', path, tmp_path / 'out')
    with assert_cli_error('is not a directory'):
        run_cli('convert-ward', source, image_path)
    for path in source.glob('0070*'):
        path.unlink()
    with assert_cli_error('images of 69 identities'):
        run_cli('convert-ward', source, tmp_path / 'out')
    assert not (tmp_path / 'out').exists()


def test_corrupt_zip_member_leaves_only_existing_files(source, tmp_path):
    path = Path(shutil.make_archive(tmp_path / 'ward', 'zip', source))
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo('005000010001.png')
    content = bytearray(path.read_bytes())
    content[member.header_offset + 30 + len(member.filename)] = 0xFF  # invalid deflate block type
    path.write_bytes(content)
    (tmp_path / 'out').mkdir()
    (tmp_path / 'out/notes.txt').write_bytes(b'user data')
    with assert_cli_error(r'Cannot read 005000010001\.png'):
        run_cli('convert-ward', path, tmp_path / 'out')
    assert read_files(tmp_path / 'out') == {'notes.txt': b'user data'}


@pytest.mark.parametrize('name', ['.mucg-annotations.csv.part', 'images', 'annotations.csv'])
def test_killed_conversion_can_be_rerun(source, tmp_path, monkeypatch, name):
    def interrupt_before(move):
        def move_path(path, target):
            if path.name == name:
                raise KeyboardInterrupt
            return move(path, target)

        return move_path

    with monkeypatch.context() as patch:
        patch.setattr(Path, 'rename', interrupt_before(Path.rename))
        patch.setattr(Path, 'replace', interrupt_before(Path.replace))
        # A killed process runs no cleanup.
        patch.setattr(conversion, '_roll_back_conversion', lambda directory: None)
        with pytest.raises(SystemExit, match='130'):
            run_cli('convert-ward', source, tmp_path / 'out', '--variant', 'inverted')
    assert not (tmp_path / 'out/annotations.csv').exists()
    for output_name in ('out', 'expected'):
        run_cli('convert-ward', source, tmp_path / output_name)
    assert read_files(tmp_path / 'out') == read_files(tmp_path / 'expected')


def test_reference_conversion(reference_data, tmp_path):
    run_cli('convert-ward', reference_data / 'ward/ward_128x64.zip', tmp_path, '--split', 1)
    rows = read_csv(tmp_path / 'annotations.csv')
    assert len(rows) == 4784
    identities = np.random.default_rng(101).permutation(np.arange(1, 71))
    assert {int(row['identity']) for row in rows if row['split'] == 'train'} == set(identities[:45])
    infrared = [row for row in rows if row['modality'] == 'infrared']
    assert {row['camera'] for row in infrared} == {'2'}
    with Image.open(tmp_path / infrared[0]['path']) as image:
        assert (image.mode, image.size) == ('L', (64, 128))
