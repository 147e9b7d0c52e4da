import pytest
import torch
from mmpretrain.registry import MODELS
from scipy.stats import chisquare, ks_2samp
from torch.testing import assert_close
from torchvision.transforms import RandomCrop, RandomErasing
from torchvision.transforms import functional as TF

from mucg_plugin.models import VIReIDDataPreprocessor
from mucg_plugin.models.augments import BatchAugment
from mucg_plugin.structures.batch_info import BatchInfo

MIN_P_VALUE = 1e-3


@pytest.fixture(autouse=True)
def _set_seed():
    torch.manual_seed(0)


def make_batch(batch_size):
    """Return channels-last images, the first half visible. No pixel equals a fill value."""
    images = torch.randint(1, 100, (batch_size, 32, 16, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    return images, BatchInfo(
        torch.arange(batch_size), torch.arange(batch_size), torch.ones(batch_size), batch_size // 2
    )


def augment_images(images, info, **cfg):
    return MODELS.build(cfg)(images.clone(), info)[0]


def find_equal_images(first, second):
    return (first == second).flatten(1).all(1)


def test_test_mode_only_normalizes():
    images, info = make_batch(8)
    preprocessor = VIReIDDataPreprocessor({'flip': {'type': 'BatchFlip', 'prob': 1}})
    actual = preprocessor({'inputs': images, 'data_samples': info}, training=False)['inputs']
    assert_close(actual, TF.normalize(images / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    assert actual.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ('type_name', 'visible_only'),
    [
        ('BatchFlip', False),
        ('BatchRandomErasing', False),
        ('BatchRandomCrop', False),
        ('BatchGrayscale', True),
        ('BatchChannelAugmentation', True),
    ],
)
def test_probability_and_modality(type_name, visible_only):
    images, info = make_batch(2000)
    is_changed = ~find_equal_images(augment_images(images, info, type=type_name, prob=0.3), images)
    expected = [0.3, 0 if visible_only else 0.3]
    assert is_changed.view(2, -1).float().mean(1).tolist() == pytest.approx(expected, rel=0.15)


def test_flip_and_grayscale_equal_torchvision():
    images, info = make_batch(8)
    assert augment_images(images, info, type='BatchFlip', prob=1).equal(TF.hflip(images))
    actual = augment_images(images, info, type='BatchGrayscale', prob=1)[:4]
    assert_close(actual, TF.rgb_to_grayscale(images[:4], 3), atol=1, rtol=0)


def test_channel_augmentation_selects_channels_uniformly():
    images, info = make_batch(1200)
    actual = augment_images(images, info, type='BatchChannelAugmentation', prob=1)[:600]
    counts = [int(find_equal_images(actual, images[:600, [n]]).sum()) for n in range(3)]
    assert sum(counts) == 600
    assert chisquare(counts).pvalue > MIN_P_VALUE


def assert_same_box_distribution(*masks):
    """Compare the top, left, height and width of the rectangles in (batch, height, width) masks."""
    samples = []
    for mask in masks:
        rows, columns = mask.any(2).int(), mask.any(1).int()
        assert mask.sum((1, 2)).equal(rows.sum(1) * columns.sum(1))
        samples.append([rows.argmax(1), columns.argmax(1), rows.sum(1), columns.sum(1)])
    for actual, expected in zip(*samples, strict=True):
        assert ks_2samp(actual, expected).pvalue > MIN_P_VALUE


@pytest.mark.parametrize('area', [(0.02, 0.33), (0.7, 0.9)])  # the second often finds no valid box
def test_erased_boxes_have_the_distribution_of_torchvision(area):
    images, info = make_batch(3000)
    actual = augment_images(images, info, type='BatchRandomErasing', prob=1, area=area)
    expected = torch.stack([RandomErasing(1, area)(image) for image in images])
    fill = torch.tensor([124, 116, 104]).view(3, 1, 1)
    assert_same_box_distribution((actual == fill).all(1), (expected == 0).all(1))


def test_random_crops_have_the_distribution_of_torchvision():
    images, info = make_batch(3000)
    actual = augment_images(images, info, type='BatchRandomCrop', padding=4)
    expected = torch.stack([RandomCrop((32, 16), 4)(image) for image in images])
    assert_same_box_distribution((actual > 0).all(1), (expected > 0).all(1))
    crops = [TF.crop(images[:20], y, x, 32, 16) for y in range(-4, 5) for x in range(-4, 5)]
    assert torch.stack([find_equal_images(actual[:20], crop) for crop in crops]).any(0).all()


def test_subclass_modifies_images_in_place_through_apply_to():
    class Invert(BatchAugment):
        visible_only = True

        def apply_to(self, image):
            image.bitwise_not_()

    images, info = make_batch(4)
    assert Invert(prob=1)(images.clone(), info)[0].equal(torch.cat([255 - images[:2], images[2:]]))


def test_second_view_keeps_images_and_labels_aligned():
    images, info = make_batch(4)
    cfg = {'type': 'TwoVisibleViews', 'first': [], 'second': [{'type': 'BatchFlip', 'prob': 1}]}
    actual, info = MODELS.build(cfg)(images, info)
    assert (info.labels.tolist(), info.num_visible) == ([0, 1, 0, 1, 2, 3], 4)
    assert actual.equal(torch.cat([images[:2], images[:2].flip(3), images[2:]]))
