import os

import numpy as np
import pytest
import torch
from PIL import Image

from mucg_plugin import MUCGError
from mucg_plugin.apis.inference_inputs import list_inputs, load_input

SIZE = (16, 8)
RGB = np.random.default_rng(0).integers(90, 130, (*SIZE, 3), np.uint8)  # low contrast
CONVERSIONS = {
    'unit float64': lambda pixels: pixels / 255,
    'whole float32': lambda pixels: pixels.astype(np.float32),
    'int64': lambda pixels: pixels.astype(np.int64),
    'Pillow': Image.fromarray,
    'Pillow RGBA': lambda pixels: Image.fromarray(pixels).convert('RGBA'),
    'channels-last tensor': torch.tensor,
    'channels-first tensor': lambda pixels: torch.tensor(np.atleast_3d(pixels)).permute(2, 0, 1),
    'tensor with gradient': lambda pixels: torch.tensor(pixels / 255, requires_grad=True),
    'batch': lambda pixels: torch.tensor(np.atleast_3d(pixels)).permute(2, 0, 1)[None],
}


@pytest.mark.parametrize('conversion', CONVERSIONS)
@pytest.mark.parametrize('pixels', [RGB, RGB[..., 0]], ids=['color', 'grayscale'])
def test_representations_give_the_original_pixels(conversion, pixels):
    [source] = list_inputs(CONVERSIONS[conversion](pixels))
    assert (load_input(source, SIZE) == np.atleast_3d(pixels)).all()


@pytest.mark.parametrize('dtype', [np.uint16, np.float32])
def test_sensor_values_are_stretched(dtype):
    expected = np.linspace(0, 255, 16 * 8).round().reshape(SIZE)
    actual = load_input((expected + 7000).astype(dtype), SIZE)
    assert np.abs(actual[..., 0] - expected).max() <= 1


@pytest.mark.parametrize(
    ('inputs', 'message'),
    [
        (RGB[:, :0], 'width=0'),
        (Image.new('RGB', (0, 16)), 'width=0'),
        (torch.rand(1, 2048), 'height=1 and width=2048'),
        (np.ones((8, 2048), np.float32), 'aspect ratio'),
        (np.ones(2048), r'not \(2048,\)'),
        (np.linspace(-1, 1, 4096).reshape(64, 64), 'from -1 to 1 is ambiguous'),
        (RGB + 0.5, 'ambiguous'),
        (np.full(SIZE, np.nan), 'ambiguous'),
        (RGB > 100, 'not bool'),
        ([0.1, 0.2], 'not float'),
        (None, 'not NoneType'),
        (b'GIF89a', 'not bytes'),
    ],
)
def test_non_image_is_rejected(inputs, message):
    with pytest.raises(MUCGError, match=message):
        load_input(list_inputs(inputs)[0], SIZE)


def test_latin_1_directory_is_rejected_when_listed(tmp_path):
    (directory := tmp_path / os.fsdecode(b'cam\xe9ra')).mkdir()
    Image.fromarray(RGB).save(directory / 'a.png')
    for inputs in (tmp_path, directory, [directory / 'a.png']):
        with pytest.raises(MUCGError, match=r'cam\\xe9ra/a.png is not valid UTF-8'):
            list_inputs(inputs)
