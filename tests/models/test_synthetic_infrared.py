import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.stats import ks_2samp

from mucg_plugin.models import VIReIDDataPreprocessor
from mucg_plugin.models.synthetic_infrared import blur_images, synthesize_infrared
from mucg_plugin.structures.batch_info import BatchInfo


def make_color_blocks():
    """A (32, 16, 3) image of eight uniform 8x8 blocks."""
    return np.random.default_rng(0).integers(0, 256, (4, 2, 3), np.uint8).repeat(8, 0).repeat(8, 1)


def synthesize_reference(image, rng):
    colors = image / 255
    waves = np.sin(colors @ rng.normal(0, 5, (3, 4)) + rng.uniform(0, 2 * np.pi, 4)).sum(2)
    gray = (colors @ rng.dirichlet((1, 1, 1)) + rng.uniform(0, 0.12) * waves).clip(0, 1)
    gray = gaussian_filter(gray**2 ** rng.uniform(-1, 1), rng.uniform(0.1, 1.5), mode='nearest')
    return (255 * (gray + rng.normal(0, rng.uniform(0, 0.03), gray.shape)).clip(0, 1)).round()


def test_distribution_equals_a_per_image_reference():
    torch.manual_seed(0)
    image, rng = make_color_blocks(), np.random.default_rng(0)
    batch = torch.from_numpy(image).permute(2, 0, 1).expand(1500, -1, -1, -1)
    actual = synthesize_infrared(batch)[:, 0].double().numpy()
    expected = np.stack([synthesize_reference(image, rng) for _ in range(1500)])
    for compute_statistic in (
        lambda x: x[:, 4, 4],  # brightness
        lambda x: x[:, 4, 4] - x[:, 20, 12],  # contrast between colors
        lambda x: x[:, :3, :3].std((1, 2)),  # noise
        lambda x: np.abs(x[:, 7] - x[:, 8]).mean(1),  # edge sharpness
    ):
        assert ks_2samp(compute_statistic(actual), compute_statistic(expected)).pvalue > 1e-3


def test_blur_equals_scipy():
    images, sigmas = torch.rand(3, 9, 5), torch.tensor([0.1, 0.7, 1.5])
    for image, sigma, actual in zip(images, sigmas, blur_images(images, sigmas), strict=True):
        expected = gaussian_filter(image.numpy(), float(sigma), mode='nearest')
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_preprocessor_converts_only_the_flagged_images():
    images = torch.from_numpy(make_color_blocks()).permute(2, 0, 1).repeat(4, 1, 1, 1)
    is_synthetic = torch.tensor([False, False, False, True])
    info = BatchInfo(torch.arange(4), torch.arange(4), torch.ones(4), 2, is_synthetic)
    preprocessor = VIReIDDataPreprocessor(mean=(0, 0, 0), std=(1, 1, 1))
    actual = preprocessor({'inputs': images, 'data_samples': info}, training=True)['inputs']
    assert actual[:3].equal(images[:3].float())
    assert (actual[3] == actual[3, 0]).all()
    assert actual[3].std() > 5
