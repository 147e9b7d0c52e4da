"""A visible-thermal benchmark from the pedestrians of MSRS.

MSRS (Tang et al., Information Fusion 2022) derives from MFNet (Ha et al., IROS 2017).
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage

from mucg_plugin.datasets.conversion import (
    IMAGE_SIZE,
    ImageSource,
    Sample,
    create_split_generator,
    open_source,
    write_dataset,
)
from mucg_plugin.structures.image_record import MODALITIES
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.progress import track_progress

_LABEL_DIRECTORY = 'Segmentation_labels'
_DAYTIME_PATH = re.compile(
    rf'(?P<root>(?:.*/)?)(?P<subset>train|test)/(?P<directory>vi|ir|{_LABEL_DIRECTORY})/'
    r'(?P<number>[0-9]{5})D\.png'
)
_SOURCE_HELP = 'Use a clone or zip file of github.com/Linfeng-Tang/MSRS.'

# These constants define the benchmark. Changing one invalidates the published results.
_PERSON_LABEL = 2
_MIN_BOX_HEIGHT = 56
_MIN_ASPECT_RATIO, _MAX_ASPECT_RATIO = 1.6, 5
_MIN_FRAME_GAP = 2
_INSTANCE_COUNT = 350
_CROP_HEIGHT_RATIO = 1.3
_INSTANCE_SIZE = (80, 160)  # width, height
_VIEW_COUNT = 8
_VIEW_SCALE_RANGE = (0.8, 0.9)
_FRAMES_PER_BLOCK = 25
_IDENTITIES_PER_SPLIT = 100


@dataclass(frozen=True, order=True)
class Frame:
    """A daytime frame. `subset_path` is its train or test directory within the source."""

    number: int
    subset_path: str

    def get_path(self, directory: str) -> str:
        """Return the frame's path in `directory`: 'vi', 'ir' or 'Segmentation_labels'."""
        return f'{self.subset_path}/{directory}/{self.number:05d}D.png'


@dataclass(frozen=True)
class Instance:
    """One pedestrian in one frame.

    Attributes:
        frame: The frame.
        frame_size: The width and height of the frame's label image.
        index: The index among the frame's instances, from left to right.
        box: Left, top, right and bottom in pixels. Right and bottom are exclusive.
    """

    frame: Frame
    frame_size: tuple[int, int]
    index: int
    box: tuple[int, int, int, int]

    @property
    def identity(self) -> str:
        """The frame number and index, as in '00055_1'."""
        return f'{self.frame.number:05d}_{self.index}'


def convert_msrs(source: str, out: str, split: int = 0) -> None:
    """Write one split of the MSRS benchmark as a custom dataset root.

    Args:
        source: A directory or zip file that contains the MSRS repository at any depth.
        out: The dataset root to create.
        split: The split index, 0 or greater.

    Raises:
        MUCGError: If `split` is negative, `source` is incomplete or corrupt, or `out` contains
            a dataset.
    """
    generator = create_split_generator(split)
    with open_source(source) as images:
        image_count = write_dataset(Path(out), _generate_samples(images, generator))
    print(f'Wrote {image_count:,} images of MSRS split {split} to {out}.')


def find_instances(images: ImageSource) -> list[Instance]:
    """Return the instances in frame order. Only label images are read."""
    instances: list[Instance] = []
    for frame in track_progress(_find_frames(images), 'Reading labels'):
        if instances and frame.number - instances[-1].frame.number < _MIN_FRAME_GAP:
            continue
        path = frame.get_path(_LABEL_DIRECTORY)
        labels = images.read_image(path)
        if len(labels.getbands()) != 1:
            raise MUCGError(
                f'{path} in {images.location} has mode {labels.mode}; '
                'expected one channel of class indices.'
            )
        boxes = _find_person_boxes(np.asarray(labels))
        instances += (Instance(frame, labels.size, index, box) for index, box in enumerate(boxes))
    return instances


def crop_instance(images: ImageSource, instance: Instance, is_infrared: bool) -> Image.Image:
    """Return the instance's 160x80 crop: grayscale if `is_infrared`, RGB otherwise."""
    path = instance.frame.get_path('ir' if is_infrared else 'vi')
    image = images.read_image(path)
    if image.size != instance.frame_size:
        raise MUCGError(
            f'{path} in {images.location} has size {image.size}, '
            f'but its label image has size {instance.frame_size}.'
        )
    left, top, right, bottom = instance.box
    height = round(_CROP_HEIGHT_RATIO * (bottom - top))
    # getRectSubPix interpolates at a fractional center and replicates the frame's border.
    pixels = cv2.getRectSubPix(
        np.asarray(image.convert('L' if is_infrared else 'RGB')),
        (height // 2, height),
        ((left + right) / 2, (top + bottom) / 2),
    )
    return Image.fromarray(pixels).resize(_INSTANCE_SIZE, Image.Resampling.BICUBIC)


def _find_frames(images: ImageSource) -> list[Frame]:
    """Return the daytime frames in name order, after checking that each has its three files."""
    matches = [match for path in images.paths if (match := _DAYTIME_PATH.fullmatch(path))]
    roots = sorted({match['root'] for match in matches if match['directory'] == _LABEL_DIRECTORY})
    if not roots:
        raise MUCGError(
            f'{images.location} has no daytime label images, such as '
            f'train/{_LABEL_DIRECTORY}/00001D.png. {_SOURCE_HELP}'
        )
    if len(roots) > 1:
        raise MUCGError(
            f'{images.location} contains {len(roots)} copies of MSRS; expected one: '
            f'{", ".join(root or "./" for root in roots)}'
        )
    frames = sorted(
        {
            Frame(int(match['number']), match['root'] + match['subset'])
            for match in matches
            if match['root'] == roots[0]
        }
    )
    paths = set(images.paths)
    for frame in frames:
        for directory in (_LABEL_DIRECTORY, 'vi', 'ir'):
            if (path := frame.get_path(directory)) not in paths:
                raise MUCGError(f'{path} is missing from {images.location}. {_SOURCE_HELP}')
    return frames


def _find_person_boxes(labels: np.ndarray) -> list[tuple[int, int, int, int]]:
    """Return the boxes of the 8-connected person components that qualify, from left to right."""
    components, _ = ndimage.label(labels == _PERSON_LABEL, structure=np.ones((3, 3)))
    boxes = []
    for rows, columns in ndimage.find_objects(components):
        height, width = rows.stop - rows.start, columns.stop - columns.start
        if (
            height >= _MIN_BOX_HEIGHT
            and _MIN_ASPECT_RATIO <= height / width <= _MAX_ASPECT_RATIO
            and columns.start > 0
            and columns.stop < labels.shape[1]
        ):
            boxes.append((columns.start, rows.start, columns.stop, rows.stop))
    return sorted(boxes)


def _split_instances(
    instances: list[Instance], generator: np.random.Generator
) -> list[tuple[str, Instance]]:
    """Permute the non-empty frame blocks, and pair the selected instances with their split."""
    blocks: dict[int, list[Instance]] = {}
    for instance in instances:
        blocks.setdefault(instance.frame.number // _FRAMES_PER_BLOCK, []).append(instance)
    block_order = generator.permutation(sorted(blocks)).tolist()
    ordered = [instance for block in block_order for instance in blocks[block]]
    return [
        *(('train', instance) for instance in ordered[:_IDENTITIES_PER_SPLIT]),
        *(('test', instance) for instance in ordered[-_IDENTITIES_PER_SPLIT:]),
    ]


def _crop_view(crop: Image.Image, seed: tuple[int, ...]) -> Image.Image:
    """Crop at a random scale of the side lengths and a random position, and resize to 128x64."""
    generator = np.random.default_rng(seed)
    scale = generator.uniform(*_VIEW_SCALE_RANGE)
    width, height = scale * crop.width, scale * crop.height
    left = generator.uniform(0, crop.width - width)
    top = generator.uniform(0, crop.height - height)
    box = (left, top, left + width, top + height)
    return crop.resize(IMAGE_SIZE, Image.Resampling.BICUBIC, box=box)


def _generate_samples(images: ImageSource, generator: np.random.Generator) -> Iterator[Sample]:
    instances = find_instances(images)
    if len(instances) != _INSTANCE_COUNT:
        raise MUCGError(
            f'{images.location} has {len(instances)} pedestrian instances; '
            f'expected {_INSTANCE_COUNT}. {_SOURCE_HELP}'
        )
    for split, instance in track_progress(_split_instances(instances, generator), 'Converting'):
        for is_infrared in (False, True):
            crop = crop_instance(images, instance, is_infrared)
            for view_index in range(_VIEW_COUNT):
                seed = (instance.frame.number, instance.index, int(is_infrared), view_index)
                yield Sample(
                    stem=f'{instance.identity}_{MODALITIES[is_infrared]}_{view_index}',
                    image=_crop_view(crop, seed),
                    is_infrared=is_infrared,
                    split=split,
                    identity=instance.identity,
                    camera=2 if is_infrared else 1,
                )
