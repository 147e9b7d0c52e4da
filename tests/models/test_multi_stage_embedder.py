import copy
from functools import partial

import pytest
import torch
from scipy.ndimage import gaussian_filter
from support import build_model, make_random_batch
from torch.nn import functional as F

from mucg_plugin.models import MultiStageEmbedder
from mucg_plugin.models.augments import BatchFlip
from mucg_plugin.models.heads import GridContrastiveHead, HeadInputs
from mucg_plugin.models.local_contrast import normalize_local_contrast
from mucg_plugin.structures.batch_info import BatchInfo


@pytest.mark.parametrize('num_stripes', [0, 3, 6])
def test_resnet50_feature_has_at_most_8192_values(num_stripes):
    embedder = MultiStageEmbedder(2048, [64, 256, 512, 1024, 2048], num_stripes)
    embedded, grid = torch.randn(2, *embedder.shape), torch.randn(2, 32, 1536)
    features = embedder.build_multi_stage_feature(embedded, grid, 1)
    assert 6144 <= features.shape[1] <= 8192
    torch.testing.assert_close(features.norm(dim=1), torch.ones(2))


def test_part_projection_preserves_low_rank_similarities():
    embedder = MultiStageEmbedder(96, [8, 8], num_stripes=63, grid_weight=0)
    embedded = torch.randn(6, 64, 40) @ torch.randn(40, 96)
    embedder.fit_parts(embedded.flatten(0, 1))
    features = embedder.build_multi_stage_feature(embedded, torch.zeros(6, 32, 8), None)
    expected = F.normalize(embedded.flatten(1))
    torch.testing.assert_close(features @ features.T, expected @ expected.T, atol=1e-4, rtol=0)


def test_test_feature_does_not_depend_on_the_other_images_of_a_batch():
    encoder, (images, info) = build_model('mucg_plus_custom').eval().encoder, make_random_batch()
    for buffer in encoder.embedder.grid_projection.buffers():
        buffer.normal_()
    separate = [encoder(image[None], int(n < info.num_visible)) for n, image in enumerate(images)]
    torch.testing.assert_close(encoder(images, info.num_visible), torch.cat(separate))


def test_symmetric_grid_ignores_the_polarity():
    encoder, (images, _) = build_model('mucg_plus_custom').eval().encoder, make_random_batch()
    grid = encoder.extract_symmetric_grid(images, None)
    torch.testing.assert_close(encoder.extract_symmetric_grid(-images, None), grid)
    assert not torch.allclose(encoder.extract_symmetric_grid(images.flip(2), None), grid)


def test_local_contrast_equals_scipy_away_from_the_border():
    images = torch.randn(1, 1, 128, 160, dtype=torch.float64) * torch.linspace(0.1, 3, 160)
    blur = partial(gaussian_filter, sigma=6, truncate=6)
    centered = images[0, 0].numpy() - blur(images[0, 0].numpy())
    expected = torch.from_numpy(centered / (blur(centered**2) ** 0.5 + 0.1))
    actual = normalize_local_contrast(images)[0, 0]
    torch.testing.assert_close(actual[56:72, 56:104], expected[56:72, 56:104])
    constant = normalize_local_contrast(torch.full((1, 1, 48, 24), 2.0))
    assert constant.abs().max() < 1e-4


@pytest.mark.parametrize('config', ['mucg_plus_custom', 'mucg_custom'])
def test_only_mucg_plus_keeps_the_statistics_of_its_early_stages(config):
    model, batch = build_model(config), make_random_batch()
    changed = []
    for _ in range(2):  # the first pass gives a backbone without pretraining its statistics
        previous = copy.deepcopy(model.state_dict())
        model.train().loss(*batch)
        changed.append({k for k, x in model.state_dict().items() if not x.equal(previous[k])})
    assert 'encoder.backbone.infrared_stem.1.running_mean' in changed[0]
    assert 'encoder.backbone.network.layer4.0.bn1.running_mean' in changed[1]
    early_keys = [key for key in changed[1] if '.backbone.' in key and '.layer4.' not in key]
    assert bool(early_keys) == (config == 'mucg_custom')


def test_grid_loss_trains_the_middle_stages_only():
    model = build_model('mucg_plus_custom')
    model.loss(*make_random_batch())['loss_grid'].backward()
    network = model.encoder.backbone.network
    assert network.layer2[0].downsample[0].weight.grad.abs().sum() > 0
    assert network.layer4[0].downsample[0].weight.grad is None


def test_grid_loss_equals_cross_entropy_of_each_cell():
    grid, labels, unused = torch.randn(6, 32, 5), torch.tensor([4, 2, 7] * 2), torch.empty(0)
    inputs = HeadInputs(unused, unused, unused, labels, torch.ones(6), 3, 3, grid=grid)
    losses = []
    for cell in grid.unbind(1):
        logits = F.cosine_similarity(cell[3:, None], cell[:3], dim=2) / 0.1
        losses += [F.cross_entropy(matrix, torch.arange(3)) for matrix in (logits, logits.T)]
    actual = GridContrastiveHead().loss(inputs)['loss_grid']
    torch.testing.assert_close(actual, torch.stack(losses).mean())


def test_flip_by_identity_flips_all_images_of_a_label_or_none(torch_seed):
    labels = torch.arange(20).repeat(4)
    images = torch.arange(2, dtype=torch.uint8).repeat(80, 3, 1, 1)
    BatchFlip(by_identity=True)(images, BatchInfo(labels, labels, labels, 40))
    is_flipped = images[:, 0, 0, 0].view(4, 20)
    assert (is_flipped == is_flipped[0]).all()
    assert 0 < is_flipped[0].sum() < 20
