"""The pass of the initial backbone over the training images, before the first step."""

import copy

import torch
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import HOOKS
from torch import Tensor

from mucg_plugin.hooks.image_embedding import ImageFeatures, embed_images
from mucg_plugin.hooks.infrared_inference_hook import InfraredInferenceHook
from mucg_plugin.hooks.labeling_hook import LabelingPriority
from mucg_plugin.hooks.utils import get_model, get_pseudo_label_states, get_train_dataset
from mucg_plugin.labeling.descriptor import score_descriptors
from mucg_plugin.labeling.sampling import select_calibration_images, select_matching_images
from mucg_plugin.models.grid import CELL_COUNT
from mucg_plugin.models.grid_projection import GridProjection
from mucg_plugin.models.per_modality import apply_by_modality
from mucg_plugin.structures.pseudo_labels import NO_LABEL, InfraredPredictions, TopScores
from mucg_plugin.utils.limits import MAX_DESCRIPTOR_IMAGES, check_limit


@torch.no_grad()
def score_initial_descriptors(runner: Runner) -> tuple[InfraredPredictions, TopScores] | None:
    """Return the result of `score_descriptors` on rank 0, and None elsewhere. All ranks call it."""
    dataset, network = get_train_dataset(runner), get_model(runner).networks[0]
    infrared_labels = torch.full((len(dataset.infrared_records),), NO_LABEL)
    encoder = network.eval().get_inference_encoder()
    sample, labels = select_calibration_images(dataset.visible_labels, infrared_labels, runner.seed)
    grids = embed_images(
        runner, sample, lambda *batch: encoder.extract_symmetric_grid(*batch).flatten(1)
    ).unflatten(1, (CELL_COUNT, -1))
    device, sample_grids = grids.device, grids.split([*map(len, labels)])
    projection = GridProjection(grids.shape[2]).to(device)
    projection.fit(sample_grids, [values.to(device) for values in labels])
    for buffer in projection.buffers():
        broadcast(buffer)

    def project(grid: Tensor, num_visible: int) -> Tensor:
        return apply_by_modality(projection, grid, num_visible).flatten(1)

    def embed(images: Tensor, num_visible: int) -> Tensor:
        return project(encoder.extract_symmetric_grid(images, num_visible), num_visible)

    cached = ImageFeatures(sample, project(grids, len(labels[0])))
    del grids, sample_grids
    indices, visible_labels = select_matching_images(
        dataset.visible_labels, len(infrared_labels), runner.seed
    )
    descriptors = embed_images(runner, indices, embed, cached=cached).unflatten(1, (CELL_COUNT, -1))
    network.train()
    if runner.rank:
        return None
    visible, infrared = descriptors.tensor_split([len(visible_labels)])
    return score_descriptors(visible, visible_labels, infrared)


@HOOKS.register_module()
class DescriptorHook(Hook):
    """Scores the infrared images with the initial backbone, unless labeling is disabled.

    The best scores are kept in the pseudo-labels and in checkpoints, to estimate the accuracy.

    Args:
        initial_labels: Whether the labeling hooks assign the first epoch's labels from the scores.
            Otherwise the hook does not affect training, and skips too large a dataset.
    """

    priority = LabelingPriority.DESCRIPTOR

    def __init__(self, initial_labels: bool = False) -> None:
        self.initial_labels = initial_labels

    def before_train_epoch(self, runner: Runner) -> None:
        is_labeling = any(isinstance(x, InfraredInferenceHook) and x.enable for x in runner.hooks)
        image_count = len(get_train_dataset(runner).infrared_records)
        if runner.epoch or not is_labeling:
            return
        if self.initial_labels:
            check_limit(image_count, MAX_DESCRIPTOR_IMAGES, 'infrared training images for MUCG+')
        if not 0 < image_count <= MAX_DESCRIPTOR_IMAGES:
            return
        if result := score_initial_descriptors(runner):
            for state in get_pseudo_label_states(runner):
                state.descriptor_scores = result[1]
                state.predictions = copy.copy(result[0]) if self.initial_labels else None
