"""Reads a custom dataset whose file names give the identity and the camera."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from mucg_plugin.datasets.annotations import IS_INFRARED, SPLIT_BY_NAME
from mucg_plugin.datasets.discovery import find_images
from mucg_plugin.datasets.identities import get_spelling_key, normalize_identity
from mucg_plugin.datasets.index import DataIndex, IndexEntry, build_index
from mucg_plugin.structures.image_record import MODALITIES, ImageRecord
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.limits import MAX_IMAGES, check_limit

# As in 0002_c1s1_000451_03.jpg, and in DukeMTMC's 0005_c2_f0046985.jpg.
MARKET_PATTERN = re.compile(r'^(?P<identity>-1|\d+)_c(?P<camera>\d+)', re.IGNORECASE)

_GROUP_NAMES = ('identity', 'camera', 'modality', 'split')
_SPLIT_BY_DIRECTORY = {
    **SPLIT_BY_NAME,
    'bounding_box_train': 'train',
    **dict.fromkeys(('bounding_box_test', 'query', 'gallery'), 'test'),
}
_MARKET_JUNK, _MARKET_DISTRACTOR = '-1', '0000'


def compile_path_pattern(path_pattern: str) -> re.Pattern[str]:
    """Compile the option, or raise `MUCGError` if its syntax or its groups are invalid."""
    try:
        pattern = re.compile(path_pattern)
    except re.PatternError as error:
        raise MUCGError(f'path_pattern={path_pattern} is invalid: {error}.') from error
    if 'identity' not in pattern.groupindex or pattern.groupindex.keys() - _GROUP_NAMES:
        raise MUCGError(
            f'path_pattern={path_pattern} needs the group (?P<identity>...), and its only other '
            f'named groups may be {", ".join(_GROUP_NAMES[1:])}.'
        )
    return pattern


def has_market_names(root: Path) -> bool:
    """Return whether a Market-1501 file name is directly in a split or its visible directory."""
    splits = [child for child in root.glob('*/') if child.name.lower() in _SPLIT_BY_DIRECTORY]
    visible = [
        child
        for split in splits
        for child in split.glob('*/')
        if IS_INFRARED.get(child.name.lower()) is False
    ]
    return any(
        MARKET_PATTERN.match(child.name) and child.is_file()
        for directory in (*splits, *visible)
        for child in directory.iterdir()
    )


def read_path_pattern(
    root: Path, pattern: re.Pattern[str], infrared_cameras: Collection[int | str] = ()
) -> DataIndex:
    """Index all images under `root`. Paths that lack a field are reported in `DataIndex.errors`.

    Args:
        root: The data root.
        pattern: Searched in each file name or, if it contains a slash, in the relative path. The
            split and the modality that it does not capture are names of the first two directories.
        infrared_cameras: The infrared cameras, for paths that name no modality.
    """
    errors: list[str] = []
    camera_keys = {get_spelling_key(str(camera)) for camera in infrared_cameras}
    return build_index(list(_iterate_entries(root, pattern, camera_keys, errors)), errors)


def apply_market_conventions(index: DataIndex) -> None:
    """Remove the junk images of the evaluation splits, and make their distractors match nothing."""
    for split, records in index.evaluation_splits.items():
        records[:] = [
            record._replace(identity=f'distractor ({split}, {MODALITIES[record.is_infrared]})')
            if record.identity == _MARKET_DISTRACTOR
            else record
            for record in records
            if record.identity != _MARKET_JUNK
        ]


def _iterate_entries(
    root: Path, pattern: re.Pattern[str], infrared_camera_keys: set[str], errors: list[str]
) -> Iterator[IndexEntry]:
    for image_count, path in enumerate(find_images(root)):
        check_limit(image_count, MAX_IMAGES, 'images')
        *directories, name = path.split('/')
        match = pattern.search(path if '/' in pattern.pattern else name)
        groups = match.groupdict('') if match else {}
        identity, camera = normalize_identity(groups.get('identity', '')), groups.get('camera', '')
        split = _find_field(groups.get('split'), directories, _SPLIT_BY_DIRECTORY)
        is_infrared = _find_field(groups.get('modality'), directories, IS_INFRARED)
        if is_infrared is None and camera and infrared_camera_keys:
            is_infrared = get_spelling_key(camera) in infrared_camera_keys
        if not identity and not (is_infrared and split == 'train'):
            errors.append(f'{path}: no identity matches the pattern {pattern.pattern}')
        elif split is None:
            errors.append(f'{path}: no directory or group "split" is train, val or test')
        elif is_infrared is None:
            errors.append(
                f'{path}: no directory or group "modality" is visible or infrared; if the camera '
                'determines the modality, set infrared_cameras'
            )
        else:
            yield IndexEntry(split, ImageRecord(path, is_infrared, identity), camera)


def _find_field[T](
    group: str | None, directories: list[str], value_by_name: Mapping[str, T]
) -> T | None:
    """Look up the captured `group` or, without one, the names of the first two directories."""
    names = map(str.lower, [group] if group else directories[:2])
    return next((value_by_name[name] for name in names if name in value_by_name), None)
