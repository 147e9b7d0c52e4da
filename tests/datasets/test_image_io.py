import io

import cv2
import numpy as np
import pytest
from PIL import Image

from mucg_plugin import MUCGError
from mucg_plugin.datasets.image_io import inspect_image, read_image

SIZE = (32, 16)
GRAY = np.linspace(0, 255, 32 * 16).round().astype(np.uint8).reshape(SIZE)
RGB = np.stack([GRAY, GRAY[::-1], GRAY // 2], 2)


@pytest.mark.parametrize(
    ('name', 'mode', 'tolerance'),
    [
        ('a.JPG', 'RGB', 3),
        ('a.jpg', 'CMYK', 3),
        ('a.png', 'RGBA', 0),
        ('a.png', 'P', 2),
        ('a.png', 'L', 0),
        ('a.png', 'LA', 0),
        ('a.BMP', 'RGB', 0),
        ('a.tiff', 'RGB', 0),
        ('a.webp', 'RGB', 3),
    ],
)
def test_formats_and_modes(tmp_path, name, mode, tolerance):
    source = Image.fromarray(GRAY if 'L' in mode else RGB)
    source.convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    error = read_image(tmp_path / name, SIZE).astype(int) - np.asarray(source.convert('RGB'))
    assert np.abs(error).mean() <= tolerance
    assert inspect_image(tmp_path / name).error is None


@pytest.mark.parametrize('name', ['a.png', 'a.jpg', 'a.tif'])
def test_exif_rotation(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / name, exif=exif)
    assert np.abs(read_image(tmp_path / name, SIZE).astype(int) - RGB).mean() < 3


@pytest.mark.parametrize('name', ['a.png', 'a.tif'])
@pytest.mark.parametrize('channels', [1, 3])
def test_16_bit_frames_keep_their_contrast(tmp_path, name, channels):
    counts = 7424 + GRAY.astype(np.uint16)  # all within one value of the high byte
    cv2.imwrite(str(tmp_path / name), counts[..., None].repeat(channels, 2))
    assert np.abs(read_image(tmp_path / name, SIZE).astype(int) - GRAY[..., None]).max() <= 1


def test_disk_cache_matches_lanczos_for_each_content_and_size(tmp_path):
    for pixels, size in ((RGB, (48, 24)), (RGB, (24, 48)), (RGB[::-1], (48, 24))):
        Image.fromarray(pixels).save(tmp_path / 'a.png')
        expected = np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.LANCZOS))
        for _ in ('miss', 'hit'):
            assert (read_image(tmp_path / 'a.png', size, tmp_path / 'cache') == expected).all()
    for entry in (tmp_path / 'cache').iterdir():
        entry.write_bytes(b'truncated')
    assert (read_image(tmp_path / 'a.png', size, tmp_path / 'cache') == expected).all()


@pytest.mark.parametrize('name', ['a.jpg', 'a.png', 'a.bmp', 'a.webp'])
def test_truncated_files_are_detected(tmp_path, name):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(
        tmp_path / name
    )
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-300])
    assert 'unreadable' in inspect_image(tmp_path / name).error
    with pytest.raises(MUCGError, match=name):
        read_image(tmp_path / name, SIZE)


def test_too_many_pixels(tmp_path):
    Image.new('1', (8000, 8000)).save(tmp_path / 'a.png')
    assert 'Too many pixels' in inspect_image(tmp_path / 'a.png').error


def encode_noise_jpeg(**options):
    pixels, file = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, 'JPEG', **options)
    return file.getvalue()


@pytest.mark.parametrize('progressive', [False, True])
@pytest.mark.parametrize(
    'corrupt',
    [
        lambda content: content[:-300] + b'\xff\xd9',
        lambda content: content[:900] + bytes(600) + content[1500:],
        lambda content: content.replace(b'\xff\xc4\x00', b'\xff\xc4\x01', 1),
    ],
    ids=['truncated', 'zeroed', 'Huffman table'],
)
def test_corrupt_jpeg_with_end_marker_is_detected(tmp_path, corrupt, progressive):
    (path := tmp_path / 'a.jpg').write_bytes(corrupt(encode_noise_jpeg(progressive=progressive)))
    assert 'unreadable' in inspect_image(path).error
    with pytest.raises(MUCGError, match='unreadable'):
        read_image(path, SIZE)


@pytest.mark.parametrize(
    'modify',
    [
        lambda content: content + b'trailer',
        lambda content: content[:-2] + bytes(100) + content[-2:],
        lambda content: content[:20] + bytes(3) + content[20:],
    ],
    ids=['trailer', 'padded scan', 'padded header'],
)
def test_jpeg_with_unused_bytes_keeps_its_pixels(tmp_path, modify):
    (path := tmp_path / 'a.jpg').write_bytes(modify(content := encode_noise_jpeg()))
    assert inspect_image(path).error is None
    assert (read_image(path, (64, 64)) == np.asarray(Image.open(io.BytesIO(content)))).all()


@pytest.mark.parametrize(
    ('dtype', 'fill'),
    [(np.uint16, 0), (np.uint16, 65535), (np.float32, -9999), (np.float32, np.inf)],
)
def test_padding_does_not_reduce_the_contrast(tmp_path, dtype, fill):
    frame = np.pad(GRAY.astype(dtype) + 29000, 4, constant_values=fill)
    Image.fromarray(frame).save(tmp_path / 'a.tif')
    actual = read_image(tmp_path / 'a.tif', frame.shape)[4:-4, 4:-4, 0]
    assert np.abs(actual.astype(int) - GRAY).max() <= 1


def test_zeros_within_the_value_range_are_not_padding(tmp_path):
    expected = np.pad(GRAY, 4)
    Image.fromarray(expected.astype(np.uint16) * 257).save(tmp_path / 'a.png')
    actual = read_image(tmp_path / 'a.png', expected.shape)[..., 0]
    assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize('name', ['bad_huffman.jpg', 'truncated_ffd9.jpg'])
def test_reference_corrupt_jpeg_is_detected(reference_data, name):
    assert 'unreadable' in inspect_image(reference_data / 'cases' / name).error


def test_reference_padded_frame_keeps_its_contrast(reference_data):
    path = reference_data / 'cases/t16_zero_padding.png'
    counts = np.asarray(Image.open(path))
    assert read_image(path, counts.shape)[counts > 0].std() > 50
