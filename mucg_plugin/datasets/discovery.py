"""Lists the image files of a directory tree."""

import os
from collections.abc import Iterator
from pathlib import Path

from mucg_plugin.datasets.image_io import has_image_header
from mucg_plugin.utils.errors import MUCGError

_SUFFIXES = ('.jpg', '.jpeg', '.jpe', '.jfif', '.png', '.bmp', '.tif', '.tiff', '.webp')
_UNSUPPORTED_SUFFIXES = (
    *('.avif', '.gif', '.heic', '.heif', '.j2k', '.jp2', '.jxl', '.exr', '.tga', '.psd'),
    *('.pbm', '.pgm', '.pnm', '.ppm', '.arw', '.cr2', '.cr3', '.dng', '.nef', '.raw'),
)


def is_system_file(name: str) -> bool:
    """Return whether `name` is a hidden or system-generated file or directory."""
    return name.startswith('.') or name in ('__MACOSX', '@eaDir')


def is_image_name(name: str) -> bool:
    """Return whether `name` has a supported image suffix and is not a system file."""
    return name.lower().endswith(_SUFFIXES) and not is_system_file(name)


def check_path_encoding(path: str | Path) -> None:
    """Raise `MUCGError` unless `path` is UTF-8, as the CSV and JSON outputs require."""
    try:
        str(path).encode()
    except UnicodeEncodeError as error:
        printable_path = os.fsencode(path).decode(errors='backslashreplace')
        raise MUCGError(f'The path {printable_path} is not valid UTF-8. Rename it.') from error


def find_images(root: Path, directory: str = '') -> Iterator[str]:
    """Yield the image paths of `find_files`.

    Raises:
        MUCGError: If an image would be skipped because of its suffix or a broken symbolic link,
            or its path is not UTF-8.
    """
    for path in find_files(root, directory):
        if path.lower().endswith(_SUFFIXES):
            check_path_encoding(path)
            yield path
        elif not (root / path).exists():
            raise MUCGError(f'{root / path} is a broken symbolic link.')
        elif path.lower().endswith(_UNSUPPORTED_SUFFIXES) or has_image_header(root / path):
            raise MUCGError(
                f'{root / path} is an image without a supported suffix ({", ".join(_SUFFIXES)}). '
                'Convert, rename or remove it.'
            )


def find_files(root: Path, directory: str = '') -> Iterator[str]:
    """Yield the sorted file paths under `root / directory`, if any, relative to `root`.

    System files are skipped, and symbolic links are followed.

    Raises:
        MUCGError: If a directory is unreadable, or symbolic links reach it twice.
    """
    start = os.path.join(root, directory)
    if not os.path.lexists(start):
        return
    visited = {
        str(ancestor): str(ancestor)
        for ancestor in (*Path(start).resolve().parents, *root.resolve().parents)
    }
    for parent, subdirectories, names in os.walk(start, onerror=_raise_error, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            raise MUCGError(
                f'{parent} and {visited[real_path]} are the same directory, so its images would '
                'be repeated. Remove the symbolic link.'
            )
        visited[real_path] = parent
        subdirectories[:] = sorted(name for name in subdirectories if not is_system_file(name))
        subpath = parent[len(start) :].replace(os.sep, '/')
        prefix = ''.join(f'{part}/' for part in f'{directory}/{subpath}'.split('/') if part)
        yield from (prefix + name for name in sorted(names) if not is_system_file(name))


def _raise_error(error: OSError) -> None:
    raise MUCGError(f'Cannot list {error.filename}: {error.strerror}.') from error
