"""Source reading and dataset writing, shared by the `convert-*` commands."""

import io
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from mucg_plugin.datasets.annotations import ANNOTATIONS_FILE, COLUMNS
from mucg_plugin.datasets.discovery import find_files, is_image_name, is_system_file
from mucg_plugin.structures.image_record import MODALITIES
from mucg_plugin.utils.errors import MUCGError, get_error_summary
from mucg_plugin.utils.file_io import write_csv

IMAGE_SIZE = (64, 128)  # width, height

_IMAGES_DIRECTORY = 'images'
_STAGING_DIRECTORY = '.mucg-conversion.part'
# A new annotations.csv would hide a dataset in the train/ directory layout.
_DATASET_ENTRIES = (ANNOTATIONS_FILE, _IMAGES_DIRECTORY, 'train')
_READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    SyntaxError,  # Pillow: a corrupt PNG chunk
    RuntimeError,  # zipfile: an encrypted member or an unsupported compression method
    Image.DecompressionBombError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class ImageSource:
    """The images of a directory or zip file, read on demand.

    Attributes:
        location: The directory or zip file.
        paths: The POSIX paths of its images, relative to `location`.
        read_bytes: Returns the content of one of `paths`.
    """

    location: Path
    paths: list[str]
    read_bytes: Callable[[str], bytes]

    def read_image(self, path: str) -> Image.Image:
        """Decode one of `paths` in its stored mode, or raise `MUCGError`."""
        try:
            image = Image.open(io.BytesIO(self.read_bytes(path)))
            image.load()
        except _READ_ERRORS as error:
            unidentified = isinstance(error, Image.UnidentifiedImageError)
            reason = 'unknown image format' if unidentified else get_error_summary(error)
            raise MUCGError(f'Cannot read {path} in {self.location}: {reason}') from error
        return image


@dataclass(frozen=True)
class Sample:
    """An output image and its annotation. The image is saved as `images/<stem>.png`."""

    stem: str
    image: Image.Image
    is_infrared: bool
    split: str
    identity: str
    camera: int


@contextmanager
def open_source(source: str) -> Iterator[ImageSource]:
    """List the images of a directory or zip file, without hidden files and `__MACOSX`."""
    location = Path(source)
    if location.is_dir():
        paths = [path for path in find_files(location) if is_image_name(path)]
        yield ImageSource(location, paths, lambda path: (location / path).read_bytes())
        return
    try:
        archive = zipfile.ZipFile(location)
    except (OSError, zipfile.BadZipFile) as error:
        raise MUCGError(f'{source} is neither a directory nor a valid zip file.') from error
    with archive:
        paths = [
            path
            for path in archive.namelist()
            if is_image_name(path.rpartition('/')[2])
            and not any(is_system_file(part) for part in path.split('/') if part != '.')
        ]
        yield ImageSource(location, paths, archive.read)


def create_split_generator(split: int) -> np.random.Generator:
    """Return the random generator that defines a split, or raise `MUCGError` if `split` < 0."""
    if split < 0:
        raise MUCGError(f'split must be 0 or greater, not {split}.')
    return np.random.default_rng(100 + split)


def write_dataset(output_directory: Path, samples: Iterable[Sample]) -> int:
    """Write a custom dataset root: `images/` and `annotations.csv`.

    Both are written to a staging directory and then renamed, so a failed or killed conversion
    can be rerun.

    Args:
        output_directory: The dataset root. It may exist and contain unrelated files.
        samples: The images, consumed only after `output_directory` has been checked.

    Returns:
        The number of images written.

    Raises:
        MUCGError: If `output_directory` is a file or already contains a dataset.
    """
    staging_directory = output_directory / _STAGING_DIRECTORY
    _roll_back_conversion(output_directory)
    _check_output_directory(output_directory)
    rows: list[tuple[str | int, ...]] = [(*COLUMNS, 'camera')]
    try:
        (staging_directory / _IMAGES_DIRECTORY).mkdir(parents=True)
        for sample in samples:
            path = f'{_IMAGES_DIRECTORY}/{sample.stem}.png'
            sample.image.save(staging_directory / path, compress_level=1)
            modality = MODALITIES[sample.is_infrared]
            rows.append((path, modality, sample.split, sample.identity, sample.camera))
        write_csv(staging_directory / ANNOTATIONS_FILE, rows)
        for name in (_IMAGES_DIRECTORY, ANNOTATIONS_FILE):
            (staging_directory / name).rename(output_directory / name)
    finally:
        _roll_back_conversion(output_directory)
    return len(rows) - 1


def _check_output_directory(output_directory: Path) -> None:
    if not output_directory.exists():
        return
    if not output_directory.is_dir():
        raise MUCGError(f'The output path {output_directory} is not a directory.')
    for entry in sorted(output_directory.iterdir()):
        if entry.name.lower() in _DATASET_ENTRIES:
            raise MUCGError(
                f'{output_directory} already contains {entry.name}. '
                'Choose another output directory.'
            )


def _roll_back_conversion(output_directory: Path) -> None:
    """Remove the staging directory, and the images of a conversion stopped between its renames."""
    staging_directory = output_directory / _STAGING_DIRECTORY
    if not staging_directory.is_dir():
        return
    staged_images = staging_directory / _IMAGES_DIRECTORY
    staged_annotations = staging_directory / ANNOTATIONS_FILE
    if staged_annotations.exists() and not staged_images.exists():
        with suppress(FileNotFoundError):
            (output_directory / _IMAGES_DIRECTORY).rename(staged_images)
    # Unlinked first, so that an interrupted removal cannot satisfy the condition above.
    staged_annotations.unlink(missing_ok=True)
    shutil.rmtree(staging_directory)
