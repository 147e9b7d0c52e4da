"""WARD (Martinel and Micheloni, CVPR Workshops 2012) with a simulated infrared camera."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from mucg_plugin.datasets.conversion import (
    IMAGE_SIZE,
    ImageSource,
    Sample,
    create_split_generator,
    open_source,
    write_dataset,
)
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.progress import track_progress

_BAD_CROPS = ('003700030010', '003700030011')
_INFRARED_CAMERA = 2
_IDENTITY_COUNT, _TRAIN_IDENTITY_COUNT = 70, 45


def convert_ward(source: str, out: str, split: int = 0, variant: str = 'default') -> None:
    """Write one split of the WARD benchmark as a custom dataset root.

    Args:
        source: A directory or zip file that contains WARD's images at any depth.
        out: The dataset root to create.
        split: The split index, 0 or greater.
        variant: The infrared simulation, 'default' or 'inverted'.

    Raises:
        MUCGError: If an argument or a source image is invalid, or `out` contains a dataset.
    """
    generator = create_split_generator(split)
    with open_source(source) as images:
        paths = {
            stem: path
            for path in images.paths
            if re.fullmatch(r'\d{12}', stem := PurePosixPath(path).stem) and stem not in _BAD_CROPS
        }
        identities = sorted({stem[:4] for stem in paths})
        if len(identities) != _IDENTITY_COUNT:
            raise MUCGError(
                f'{source} has images of {len(identities)} identities, and WARD has '
                f'{_IDENTITY_COUNT}, named like 000100010001.png. They are in '
                'toolbox/Datasets/WARD of github.com/iN1k1/CVPR2012.'
            )
        train_identities = set(generator.permutation(identities)[:_TRAIN_IDENTITY_COUNT])
        samples = _generate_samples(images, paths, train_identities, variant)
        image_count = write_dataset(Path(out), samples)
    name = 'WARD' if variant == 'default' else f'{variant} WARD'
    print(f'Wrote {image_count:,} images of {name} split {split} to {out}.')


def simulate_infrared(rgb: np.ndarray, seed: int, variant: str = 'default') -> np.ndarray:
    """Simulate an infrared image.

    Args:
        rgb: An 8-bit array of shape (height, width, 3).
        seed: The seed of the Gaussian noise.
        variant: 'default' maps saturated colors to high intensities, as near infrared does with
            dyed cloth. 'inverted' inverts the luminance, so that brightness does not carry over
            between the modalities, as with a thermal camera.

    Returns:
        An 8-bit grayscale array of shape (height, width).
    """
    color = rgb / 255
    red, green, blue = np.moveaxis(color, 2, 0)
    match variant:
        case 'default':
            response = 0.8 * red + 0.2 * green + 1.5 * np.ptp(color, axis=2)
            gray = gaussian_filter(np.sqrt(response.clip(0, 1)), sigma=1)
        case 'inverted':
            response = 1 - (0.3 * red + 0.6 * green + 0.1 * blue) + 0.7 * (red - green)
            gray = gaussian_filter(response.clip(0, 1), sigma=1.5)
        case _:
            raise MUCGError(f"variant must be 'default' or 'inverted', not {variant!r}.")
    gray += np.random.default_rng(seed).normal(0, 0.02, gray.shape)
    return (255 * gray.clip(0, 1)).round().astype(np.uint8)


def _generate_samples(
    images: ImageSource, paths: dict[str, str], train_identities: set[str], variant: str
) -> Iterator[Sample]:
    for stem in track_progress(sorted(paths), 'Converting'):
        identity, camera = stem[:4], int(stem[4:8])
        image = images.read_image(paths[stem]).convert('RGB')
        image = image.resize(IMAGE_SIZE, Image.Resampling.BICUBIC)
        is_infrared = camera == _INFRARED_CAMERA
        if is_infrared:
            image = Image.fromarray(simulate_infrared(np.asarray(image), int(stem), variant))
        split = 'train' if identity in train_identities else 'test'
        yield Sample(stem, image, is_infrared, split, identity, camera)
