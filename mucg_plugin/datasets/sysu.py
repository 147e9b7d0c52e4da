"""SYSU-MM01 (Wu et al., ICCV 2017)."""

from pathlib import PurePosixPath
from typing import ClassVar

import numpy as np
from mmpretrain.registry import DATASETS

from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.datasets.discovery import find_images
from mucg_plugin.datasets.index import DataIndex, read_identity_numbers
from mucg_plugin.evaluation.protocols import (
    TRIALS,
    Protocol,
    ReIDLabels,
    Trial,
    sample_single_shot_galleries,
)
from mucg_plugin.structures.image_record import ImageRecord, get_modality_indices
from mucg_plugin.utils.errors import MUCGError, get_error_summary

_INFRARED_CAMERAS = (3, 6)
_GALLERY_CAMERAS = {'all': (1, 2, 4, 5), 'indoor': (1, 2)}
_OFFICIAL_GALLERIES_FILE = 'exp/rand_perm_cam.mat'


@DATASETS.register_module()
class SYSUMM01(VIReIDDataset):
    """SYSU-MM01. As in published methods, training includes the validation identities."""

    HELP = (
        'Request SYSU-MM01 at github.com/wuancong/SYSU-MM01. The root contains '
        'cam1..cam6/<identity>/*.jpg and exp/{train,val,test}_id.txt.'
    )
    PUBLISHED: ClassVar = {'train': (395, 22258, 11909), 'test': (96, 6775, 3803)}

    def read_index(self) -> DataIndex:
        index = DataIndex()
        for name, records in (('train', index.train), ('val', index.train), ('test', index.test)):
            list_path = f'exp/{name}_id.txt'
            for identity in read_identity_numbers(self.root / list_path):
                identity_records = [
                    ImageRecord(path, camera in _INFRARED_CAMERAS, f'{identity:04d}', camera)
                    for camera in range(1, 7)
                    for path in find_images(self.root, f'cam{camera}/{identity:04d}')
                ]
                records += identity_records
                if not identity_records:
                    index.errors.append(f'{list_path}: identity {identity} has no images')
        return index

    def protocols(self) -> list[Protocol]:
        test = self.index.test
        cameras = np.array([record.camera for record in test])
        galleries = {
            mode: sample_single_shot_galleries(
                test, np.flatnonzero(np.isin(cameras, gallery_cameras))
            )
            for mode, gallery_cameras in _GALLERY_CAMERAS.items()
        }
        if (self.root / _OFFICIAL_GALLERIES_FILE).exists():
            galleries |= self._read_official_galleries()
        queries = get_modality_indices(test, infrared=True)
        return [
            Protocol(
                name,
                [Trial(queries, gallery) for gallery in trial_galleries],
                True,
                _get_sysu_junk_mask,
            )
            for name, trial_galleries in galleries.items()
        ]

    def _read_official_galleries(self) -> dict[str, list[np.ndarray]]:
        from scipy.io import loadmat

        path = self.root / _OFFICIAL_GALLERIES_FILE
        try:
            cells = loadmat(path)['rand_perm_cam'][:, 0]
        except Exception as error:  # SciPy has no single exception type for a corrupt file
            raise MUCGError(f'Cannot read {path}: {get_error_summary(error)}') from error
        index_by_image = {
            (record.camera, int(record.identity), PurePosixPath(record.path).stem): index
            for index, record in enumerate(self.index.test)
        }
        identities = sorted({int(record.identity) for record in self.index.test})

        def get_gallery_indices(camera: int, identity: int) -> np.ndarray:
            """Return (trials, up to 10) indices into the test split."""
            cell = cells[camera - 1]
            numbers = cell[identity - 1, 0][:, :10] if identity <= len(cell) else np.empty(0)
            indices = []
            for number in numbers.ravel().tolist():
                if (key := (camera, identity, f'{number:04d}')) not in index_by_image:
                    image = f'cam{camera}/{identity:04d}/{number:04d}.jpg'
                    raise MUCGError(f'{path} lists {image}, which is missing.')
                indices.append(index_by_image[key])
            return np.array(indices, int).reshape(TRIALS, len(indices) // TRIALS)

        galleries = {}
        for mode, gallery_cameras in _GALLERY_CAMERAS.items():
            blocks = [
                get_gallery_indices(camera, identity)
                for camera in gallery_cameras
                for identity in identities
            ]
            galleries[f'official-{mode}'] = list(np.hstack([block[:, :1] for block in blocks]))
            galleries[f'official-{mode}-multi'] = list(np.hstack(blocks))
        return galleries


def _get_sysu_junk_mask(queries: ReIDLabels, gallery: ReIDLabels) -> np.ndarray:
    """Return the (queries, gallery) mask of camera 3 against camera 2, which share a room."""
    return (queries.camera == 3)[:, None] & (gallery.camera == 2)
