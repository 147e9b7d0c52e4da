"""Class-balanced samples of the training images, for means and closed-form fits."""

import numpy as np
import torch
from torch import Tensor

_IMAGES_PER_CLASS, _MAX_CALIBRATION_CLASSES = 8, 256


def sample_per_class(labels: Tensor, seed: int) -> Tensor:
    """Return the ascending indices of up to 8 random samples of each class, without NO_LABEL."""
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(labels)))
    sorted_labels, positions = labels[order].sort(stable=True)
    ranks = torch.arange(len(labels)) - torch.searchsorted(sorted_labels, sorted_labels)
    return order[positions][(ranks < _IMAGES_PER_CLASS) & (sorted_labels >= 0)].sort().values


def select_matching_images(
    visible_labels: Tensor, infrared_count: int, seed: int
) -> tuple[Tensor, Tensor]:
    """Sample up to 8 visible images per class, and append all infrared images.

    With an equal `seed`, they include those of `select_calibration_images`.

    Returns:
        The ascending dataset indices, and the labels of the visible ones.
    """
    visible = sample_per_class(visible_labels, seed)
    infrared = len(visible_labels) + torch.arange(infrared_count)
    return torch.cat([visible, infrared]), visible_labels[visible]


def select_calibration_images(
    visible_labels: Tensor, infrared_labels: Tensor, seed: int
) -> tuple[Tensor, list[Tensor]]:
    """Sample up to 8 images per modality from up to 256 classes.

    Infrared images without a label fill the infrared sample up to the size of the visible one.

    Returns:
        The ascending dataset indices, and the labels of each modality, renumbered from 0.
    """
    rng, class_count = np.random.default_rng(seed), int(visible_labels.max()) + 1
    class_map = torch.from_numpy(np.append(rng.permutation(class_count), -1))  # NO_LABEL is last
    class_map[class_map >= _MAX_CALIBRATION_CLASSES] = -1
    visible = sample_per_class(visible_labels, seed)
    visible = visible[class_map[visible_labels[visible]] >= 0]
    infrared = sample_per_class(class_map[infrared_labels], seed)
    unlabeled = rng.permutation(np.flatnonzero(infrared_labels.numpy() < 0))
    unlabeled = unlabeled[: max(len(visible) - len(infrared), 0)]
    infrared = torch.cat([infrared, torch.from_numpy(unlabeled)]).sort().values
    labels = [class_map[visible_labels[visible]], class_map[infrared_labels[infrared]]]
    return torch.cat([visible, len(visible_labels) + infrared]), labels
