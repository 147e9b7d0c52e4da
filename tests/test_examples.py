"""The cluster memory example, against a loop over samples. test_package.py trains it."""

import runpy

import pytest
import torch
from mmpretrain.registry import MODELS
from support import REPOSITORY_ROOT, make_head_inputs
from torch.nn import functional as F
from torch.testing import assert_close

from mucg_plugin.models.heads import EpochInputs, TrainingSetInfo

# Images 0 to 5 are visible. Class 2 has no infrared image, and image 9 is excluded.
LABELS = torch.tensor([0, 0, 1, 1, 2, 2, 0, 0, 1, -1])
CAMERAS = torch.tensor([0, 1, 0, 0, 0, 1, 2, 2, 2, 2])
CONFIDENCE = torch.tensor([1.0] * 6 + [0.9, 0.2, 0.5, 1])
INDICES = torch.tensor([0, 1, 2, 3, 4, 4, 6, 7, 8, 8, 4, 5])


@pytest.fixture
def head(monkeypatch, torch_seed):
    monkeypatch.setattr(MODELS, '_module_dict', {})
    module = runpy.run_path(str(REPOSITORY_ROOT / 'examples/cluster_memory/memory_head.py'))
    head = module['ClusterMemoryHead'](momentum=0.2, temperature=0.5)
    head.init_state(TrainingSetInfo(3, 3, 5, CAMERAS, (CAMERAS == 2).long()))
    head.before_train_epoch(
        EpochInputs(0, LABELS, CONFIDENCE, lambda: F.normalize(torch.randn(10, 5)))
    )
    return head


@pytest.fixture
def inputs(torch_seed):
    return make_head_inputs(
        embedded=F.normalize(torch.randn(12, 1, 5), dim=2),
        labels=LABELS[INDICES],
        confidence=CONFIDENCE[INDICES],
        indices=INDICES,
        cameras=CAMERAS[INDICES],
    )


def test_losses_contrast_class_centroids_and_other_cameras(head, inputs):
    def compute_log_probabilities(masks):
        centroids = torch.stack([(CONFIDENCE * mask) @ head.memory for mask in masks])
        return (inputs.embedded[:, 0] @ F.normalize(centroids).T / 0.5).log_softmax(1)

    proxies = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]
    by_class = compute_log_probabilities([LABELS.eq(label) for label in range(3)])
    by_proxy = compute_log_probabilities([LABELS.eq(k) & CAMERAS.eq(c) for k, c in proxies])
    expected = {'loss_cluster': 0, 'loss_camera': 0}
    for sample, index in enumerate(INDICES):
        label, camera, weight = LABELS[index], CAMERAS[index], CONFIDENCE[index] / 12
        positives = [i for i, (k, c) in enumerate(proxies) if k == label and c != camera]
        expected['loss_cluster'] -= weight * by_class[sample, label]
        expected['loss_camera'] -= weight * by_proxy[sample, positives].mean()
    assert_close(head.loss(inputs), expected)


def test_memory_averages_repeated_images_and_skips_synthetic_infrared(head, inputs):
    expected = head.memory.clone()
    for index, samples in {
        0: [0],
        1: [1],
        2: [2],
        3: [3],
        4: [4, 5],
        6: [6],
        7: [7],
        8: [8, 9],
    }.items():
        expected[index] = 0.2 * expected[index] + 0.8 * inputs.embedded[samples, 0].mean(0)
    head.loss(inputs)
    assert_close(head.memory, F.normalize(expected))
