"""Custom datasets, defined by annotations.csv, by file names or by a directory layout."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmpretrain.registry import DATASETS

from mucg_plugin.datasets.annotations import ANNOTATIONS_FILE, read_annotations
from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.datasets.directory_layout import read_directory_layout, reject_misnamed_annotations
from mucg_plugin.datasets.index import DataIndex, resolve_unicode_path
from mucg_plugin.datasets.path_pattern import (
    MARKET_PATTERN,
    apply_market_conventions,
    compile_path_pattern,
    has_market_names,
    read_path_pattern,
)
from mucg_plugin.datasets.validation import find_missing_cameras, find_reserved_identities
from mucg_plugin.evaluation.protocols import Protocol, build_bidirectional_protocols
from mucg_plugin.utils.errors import MUCGError


@DATASETS.register_module()
class CustomVIReID(VIReIDDataset):
    """Reads annotations.csv if the root has one, and otherwise file or directory names.

    Args:
        data_root: The dataset's root directory.
        allow_reserved_identities: Treat names such as `0000` and `-1` as persons. By default they
            are errors, since they conventionally mark distractors and junk images.
        path_pattern: A regular expression with the named group `identity`, and optionally `camera`,
            `modality` and `split`. See `read_path_pattern`. Market-1501 names need none.
        infrared_cameras: The infrared cameras, if file names give the camera but no modality.
        camera_filter: In evaluation, ignore the gallery images of a query's identity and camera.
        **kwargs: See `VIReIDDataset`.
    """

    HELP = (
        'The root contains annotations.csv (path, modality, split, identity), or the directories '
        'train/visible/<identity>/, train/infrared/ and test/{visible,infrared}/<identity>/. '
        'Files with Market-1501 names need no identity directories. '
        '`mucg convert-ward` creates one from WARD (github.com/iN1k1/CVPR2012), and '
        '`mucg convert-msrs` from MSRS (github.com/Linfeng-Tang/MSRS).'
    )

    def __init__(
        self,
        data_root: str,
        *args: Any,
        allow_reserved_identities: bool = False,
        path_pattern: str | None = None,
        infrared_cameras: Sequence[int | str] | int | str = (),
        camera_filter: bool = False,
        **kwargs: Any,
    ) -> None:
        self.allow_reserved_identities = allow_reserved_identities
        self.path_pattern = compile_path_pattern(path_pattern) if path_pattern else None
        is_single_camera = isinstance(infrared_cameras, int | str)
        self.infrared_cameras: Any = [infrared_cameras] if is_single_camera else infrared_cameras
        self.camera_filter = camera_filter
        super().__init__(data_root, *args, **kwargs)
        if camera_filter:
            self.index.errors += find_missing_cameras([*self.index.val, *self.index.test])

    def read_index(self) -> DataIndex:
        children = sorted(self.root.iterdir())
        match [child for child in children if child.name.lower() == ANNOTATIONS_FILE]:
            case [path]:
                self._reject_name_options(f'{path} lists the images')
                index = self._read_annotations(path)
            case [first, second, *_]:
                raise MUCGError(f'{self.root} has both {first.name} and {second.name}. Keep one.')
            case _ if self.path_pattern or has_market_names(self.root):
                index = self._read_file_names()
            case _:
                self._reject_name_options(f'{self.root} has no Market-1501 names or path_pattern')
                index = read_directory_layout(self.root)
                if not any(child.name.lower() in ('train', 'test') for child in children):
                    raise MUCGError(
                        f'{self.root} has no {ANNOTATIONS_FILE} and no train directory. {self.HELP}'
                    )
        if not self.allow_reserved_identities:
            visible = [record for record in index.train if not record.is_infrared]
            index.errors += find_reserved_identities([*visible, *index.val, *index.test])
        return index

    def protocols(self) -> list[Protocol]:
        return build_bidirectional_protocols(self.index.test, self.camera_filter)

    def build_validation_protocols(self) -> list[Protocol]:
        return build_bidirectional_protocols(self.index.val, self.camera_filter)

    def get_metadata(self) -> dict[str, Any]:
        return super().get_metadata() | ({'camera_filter': True} if self.camera_filter else {})

    def _reject_name_options(self, reason: str) -> None:
        if self.path_pattern or self.infrared_cameras:
            option = 'path_pattern' if self.path_pattern else 'infrared_cameras'
            raise MUCGError(f'{option} would be ignored: {reason}.')

    def _read_file_names(self) -> DataIndex:
        reject_misnamed_annotations(self.root)
        pattern = self.path_pattern or MARKET_PATTERN
        index = read_path_pattern(self.root, pattern, self.infrared_cameras or ())
        if not self.allow_reserved_identities:
            apply_market_conventions(index)
        return index

    def _read_annotations(self, path: Path) -> DataIndex:
        index = read_annotations(path)
        for records in index.splits.values():
            for position, record in enumerate(records):
                if not record.path.isascii():
                    stored_path = resolve_unicode_path(self.root, record.path)
                    records[position] = record._replace(path=stored_path)
        return index
