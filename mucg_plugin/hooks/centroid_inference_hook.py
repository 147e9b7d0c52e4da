"""The infrared pass of MUCG+, which labels with the feature that retrieval uses."""

from mmengine.runner import Runner
from mmpretrain.registry import HOOKS
from torch import Tensor
from torch.nn import functional as F

from mucg_plugin.hooks.calibration_hook import CalibrationHook
from mucg_plugin.hooks.image_embedding import embed_images
from mucg_plugin.hooks.infrared_inference_hook import InfraredInferenceHook
from mucg_plugin.hooks.utils import find_hook, get_train_dataset
from mucg_plugin.labeling.descriptor import standardize_scores
from mucg_plugin.labeling.sampling import select_matching_images
from mucg_plugin.models.reid import VIReIDModel
from mucg_plugin.structures.pseudo_labels import PseudoLabels
from mucg_plugin.utils.class_means import compute_class_means


@HOOKS.register_module()
class CentroidInferenceHook(InfraredInferenceHook):
    """Scores test features against each identity's mean over up to 8 visible images.

    The scores are divided by their standard deviation, and averaged with those of DescriptorHook,
    which cannot memorize a wrong label. `begin` and `enable` are as in InfraredInferenceHook.
    """

    def __init__(self, begin: int = 1, enable: bool = True) -> None:
        super().__init__(begin, enable)

    def embed_infrared(self, runner: Runner, network: VIReIDModel) -> tuple[Tensor, Tensor]:
        dataset = get_train_dataset(runner)
        indices, labels = select_matching_images(
            dataset.visible_labels, len(dataset.infrared_records), runner.seed
        )
        cached = find_hook(runner, CalibrationHook).get_sample_features(runner, network)
        features = embed_images(runner, indices, network.get_inference_encoder(), cached=cached)
        visible, infrared = features.tensor_split([len(labels)])
        means = compute_class_means(visible, labels.to(visible.device), len(dataset.identities))
        return infrared, F.normalize(means)

    def adjust_logits(self, logits: Tensor, state: PseudoLabels) -> Tensor:
        logits = standardize_scores(logits)
        if state.descriptor_scores is None:
            return logits
        return state.descriptor_scores.add_to(logits).div_(2)
