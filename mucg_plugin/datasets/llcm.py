"""LLCM (Zhang and Wang, CVPR 2023)."""

import re
from typing import ClassVar

from mmpretrain.registry import DATASETS

from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.datasets.discovery import find_images
from mucg_plugin.datasets.index import (
    DataIndex,
    find_label_mismatches,
    read_identity_numbers,
    read_labeled_list,
)
from mucg_plugin.evaluation.protocols import (
    Protocol,
    Trial,
    build_same_camera_mask,
    sample_single_shot_galleries,
)
from mucg_plugin.structures.image_record import ImageRecord, get_modality_indices

# Infrared camera 3 is empty in the release, and the authors' evaluation skips it.
_CAMERAS = {'vis': (1, 2, 3, 4, 5, 6, 7, 8, 9), 'nir': (1, 2, 4, 5, 6, 7, 8, 9)}


@DATASETS.register_module()
class LLCM(VIReIDDataset):
    """LLCM, evaluated in both directions on ten single-shot galleries."""

    HELP = (
        'Request LLCM at github.com/ZYK100/LLCM. The root contains vis/, nir/, '
        'test_{vis,nir}/cam<n>/<identity>/ and idx/{train_vis,train_nir,test_id}.txt.'
    )
    PUBLISHED: ClassVar = {'train': (713, 16946, 13975), 'test': (351, 8680, 7166)}

    def read_index(self) -> DataIndex:
        index = DataIndex()
        visible = list(read_labeled_list(self.root, 'idx/train_vis.txt', False, index.errors))
        infrared = list(read_labeled_list(self.root, 'idx/train_nir.txt', True, index.errors))
        index.train = [_add_camera(record) for record, _ in visible + infrared]
        index.errors += find_label_mismatches(visible)
        for identity in read_identity_numbers(self.root / 'idx/test_id.txt'):
            records = [
                ImageRecord(path, modality == 'nir', f'{identity:04d}', camera)
                for modality, cameras in _CAMERAS.items()
                for camera in cameras
                for path in find_images(self.root, f'test_{modality}/cam{camera}/{identity:04d}')
            ]
            index.test += records
            if not records:
                index.errors.append(f'idx/test_id.txt: identity {identity} has no images')
        return index

    def protocols(self) -> list[Protocol]:
        test = self.index.test
        visible, infrared = (
            get_modality_indices(test, infrared=False),
            get_modality_indices(test, infrared=True),
        )
        visible_galleries = sample_single_shot_galleries(test, visible)
        infrared_galleries = sample_single_shot_galleries(test, infrared)
        trials_by_name = {
            'ir2vis': [Trial(infrared, gallery) for gallery in visible_galleries],
            'vis2ir': [Trial(visible, gallery) for gallery in infrared_galleries],
            # What the authors' later scripts print as "VIS to IR".
            'transposed-vis2ir': [Trial(queries, visible) for queries in infrared_galleries],
        }
        return [
            Protocol(name, trials, True, build_same_camera_mask)
            for name, trials in trials_by_name.items()
        ]


def _add_camera(record: ImageRecord) -> ImageRecord:
    """Read the camera from a training file name such as `0250_c06_s195701_f13335_nir.jpg`."""
    match = re.search(r'_c(\d+)_', record.path)
    return record._replace(camera=int(match[1])) if match else record
