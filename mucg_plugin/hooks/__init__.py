"""All hooks. `labeling_hook.py` defines the order of those that update pseudo-labels."""

from mucg_plugin.hooks.atomic_checkpoint_hook import AtomicCheckpointHook
from mucg_plugin.hooks.average_buffers_hook import AverageBuffersHook
from mucg_plugin.hooks.calibration_hook import CalibrationHook
from mucg_plugin.hooks.centroid_inference_hook import CentroidInferenceHook
from mucg_plugin.hooks.checkpoint_loading_hook import CheckpointLoadingHook
from mucg_plugin.hooks.checkpoint_meta_hook import CheckpointMetaHook
from mucg_plugin.hooks.cluster_labeling_hook import ClusterLabelingHook
from mucg_plugin.hooks.config_validation_hook import ConfigValidationHook
from mucg_plugin.hooks.descriptor_hook import DescriptorHook
from mucg_plugin.hooks.dimg_monitor_hook import DIMGMonitorHook
from mucg_plugin.hooks.final_evaluation_hook import FinalEvaluationHook
from mucg_plugin.hooks.gmm_confidence_hook import GMMConfidenceHook
from mucg_plugin.hooks.head_callback_hooks import HeadEpochHook, HeadStateHook
from mucg_plugin.hooks.identity_overlap_hook import IdentityOverlapHook
from mucg_plugin.hooks.infrared_inference_hook import InfraredInferenceHook
from mucg_plugin.hooks.label_admission_hook import LabelAdmissionHook
from mucg_plugin.hooks.labeling_hook import LabelingHook
from mucg_plugin.hooks.neighbor_voting_hook import NeighborVotingHook
from mucg_plugin.hooks.num_classes_hook import NumClassesHook
from mucg_plugin.hooks.open_set_rejection_hook import OpenSetRejectionHook
from mucg_plugin.hooks.ot_labeling_hook import OTLabelingHook
from mucg_plugin.hooks.pseudo_label_stats_hook import PseudoLabelStatsHook
from mucg_plugin.hooks.step_seed_hook import StepSeedHook
from mucg_plugin.hooks.train_step_hook import TrainStepHook
from mucg_plugin.hooks.weight_anchor_hook import WeightAnchorHook
from mucg_plugin.hooks.work_dir_guard_hook import WorkDirGuardHook

__all__ = [
    'AtomicCheckpointHook',
    'AverageBuffersHook',
    'CalibrationHook',
    'CentroidInferenceHook',
    'CheckpointLoadingHook',
    'CheckpointMetaHook',
    'ClusterLabelingHook',
    'ConfigValidationHook',
    'DIMGMonitorHook',
    'DescriptorHook',
    'FinalEvaluationHook',
    'GMMConfidenceHook',
    'HeadEpochHook',
    'HeadStateHook',
    'IdentityOverlapHook',
    'InfraredInferenceHook',
    'LabelAdmissionHook',
    'LabelingHook',
    'NeighborVotingHook',
    'NumClassesHook',
    'OTLabelingHook',
    'OpenSetRejectionHook',
    'PseudoLabelStatsHook',
    'StepSeedHook',
    'TrainStepHook',
    'WeightAnchorHook',
    'WorkDirGuardHook',
]
