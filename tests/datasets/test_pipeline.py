import numpy as np
import pytest
from mmengine.registry import DefaultScope

from mucg_plugin import MUCGError
from mucg_plugin.datasets import CustomVIReID
from mucg_plugin.datasets.pipeline import ImagePipeline

IMAGE = np.random.default_rng(0).integers(0, 256, (16, 8, 3), np.uint8)
FLIP = {'type': 'RandomFlip', 'prob': 1.0}


def apply_pipeline(*transforms):
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        return ImagePipeline(transforms)({'img': IMAGE, 'label': 3})


@pytest.mark.parametrize(
    ('transform', 'message'),
    [
        ({'type': 'LoadImageFromFile'}, r"\(LoadImageFromFile\) failed with KeyError: 'img_path'"),
        ({'type': 'PackInputs'}, r"\(PackInputs\) removes 'img'"),
        ({'type': 'Resize', 'scale': (4, 8)}, r'\(Resize\) changes the shape .* to \(8, 4, 3\)'),
        ({'type': 'ToPIL'}, "converts 'img' to Image"),
        ({'type': 'Normalize', 'mean': [120] * 3, 'std': [58] * 3}, r'\(Normalize\) rescales'),
        ({'type': 'Flop'}, 'Flop is not in the'),
    ],
)
def test_invalid_transform_is_named(transform, message):
    with pytest.raises(MUCGError, match=rf'^(Cannot build )?pipeline\[1\].*{message}.*$'):
        apply_pipeline(FLIP, transform)


def test_intermediate_change_of_type_is_accepted():
    sample = apply_pipeline({'type': 'ToPIL'}, {'type': 'ToNumpy'}, FLIP)
    assert np.array_equal(sample['img'], IMAGE[:, ::-1])
    assert sample['label'] == 3


def test_test_split_rejects_a_pipeline(dataset_root):
    with pytest.raises(MUCGError, match='pipeline must be empty'):
        CustomVIReID(dataset_root, 'test', pipeline=[FLIP])
