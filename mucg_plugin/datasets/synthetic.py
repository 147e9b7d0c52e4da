"""A synthetic dataset, for the demo and tests without a download."""

from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import barrier, is_main_process
from mmpretrain.registry import DATASETS
from PIL import Image, ImageDraw

from mucg_plugin.datasets.annotations import ANNOTATIONS_FILE, COLUMNS
from mucg_plugin.datasets.custom import CustomVIReID
from mucg_plugin.structures.image_record import MODALITIES
from mucg_plugin.utils.file_io import write_csv

_WIDTH, _HEIGHT = 32, 64
_IMAGES_DIRECTORY = 'figures'


@DATASETS.register_module()
class SyntheticVIReID(CustomVIReID):
    """A custom dataset that is generated in `data_root`, if that is missing or empty."""

    def __init__(self, data_root: str, **kwargs: Any) -> None:
        root = Path(data_root).expanduser()
        # An interrupted generation leaves only the image directory.
        if is_main_process() and {child.name for child in root.glob('*')} <= {_IMAGES_DIRECTORY}:
            generate_synthetic_dataset(root)
        barrier()
        super().__init__(data_root, **kwargs)


def generate_synthetic_dataset(
    root: Path,
    train_identity_count: int = 40,
    test_identity_count: int = 20,
    images_per_modality: int = 8,
    seed: int = 0,
) -> None:
    """Write `images_per_modality` images per identity and modality, and annotations.csv."""
    rng = np.random.default_rng(seed)
    rows: list[tuple[str, ...]] = [COLUMNS]
    for identity in range(train_identity_count + test_identity_count):
        appearance: dict[str, Any] = {
            'colors': rng.integers(0, 256, (3, 3)).tolist(),
            'width': rng.uniform(5, 10),
            'waist': rng.uniform(28, 42),
            'stripe_position': rng.uniform(0.1, 0.8),
            'bag_position': int(rng.integers(0, 3)),
        }
        split = 'train' if identity < train_identity_count else 'test'
        for modality in MODALITIES:
            for image_index in range(images_per_modality):
                path = f'{_IMAGES_DIRECTORY}/{identity:03d}_{modality}_{image_index}.png'
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                _render_image(rng, modality == 'infrared', **appearance).save(root / path)
                rows.append((path, modality, split, f'{identity:03d}'))
    write_csv(root / ANNOTATIONS_FILE, rows)


def _render_image(
    rng: np.random.Generator,
    is_infrared: bool,
    colors: list[list[int]],
    width: float,
    waist: float,
    stripe_position: float,
    bag_position: int,
) -> Image.Image:
    shirt, trousers, accent = map(tuple, colors)
    image = Image.new('RGB', (_WIDTH, _HEIGHT), tuple(rng.integers(90, 150, 3).tolist()))
    draw = ImageDraw.Draw(image)
    x, top, stride = _WIDTH / 2 + rng.uniform(-2, 2), rng.uniform(0, 3), rng.uniform(2, 6)
    shoulders, waist = top + 11, top + waist
    draw.ellipse((x - 4, top + 1, x + 4, shoulders), (224, 184, 150))
    for side in (-1, 1):
        draw.line((x + side * width / 2, waist, x + side * stride, top + 60), trousers, 5)
    draw.rectangle((x - width, shoulders, x + width, waist), shirt)
    stripe = shoulders + stripe_position * (waist - shoulders)
    draw.rectangle((x - width, stripe, x + width, stripe + 3), accent)
    if bag_position:
        bag_top = shoulders if bag_position == 1 else waist
        draw.rectangle((x + width, bag_top, x + width + 4, bag_top + 10), accent)
    pixels = np.asarray(image) * rng.uniform(0.85, 1.15)
    if is_infrared:
        pixels = 16 * np.sqrt(pixels @ (0.6, 0.3, 0.1))
    return Image.fromarray((pixels + rng.normal(0, 5, pixels.shape)).clip(0, 255).astype(np.uint8))
