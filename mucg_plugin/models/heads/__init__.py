"""Loss heads. The `loss` method of each maps HeadInputs to a dict of named scalar losses."""

from mucg_plugin.models.heads.adversarial import ModalityAdversarialHead
from mucg_plugin.models.heads.alignment import PredictionAlignmentHead
from mucg_plugin.models.heads.callback_inputs import EpochInputs, TrainingSetInfo
from mucg_plugin.models.heads.corrected_triplet import CorrectedTripletHead
from mucg_plugin.models.heads.grid_contrast import GridContrastiveHead
from mucg_plugin.models.heads.inputs import HeadInputs
from mucg_plugin.models.heads.mcl import MCLHead, modality_consistency_loss
from mucg_plugin.models.heads.triplet import BatchHardTripletHead, batch_hard_triplet_loss
from mucg_plugin.models.heads.wil import WILHead, weighted_identification_loss

__all__ = [
    'BatchHardTripletHead',
    'CorrectedTripletHead',
    'EpochInputs',
    'GridContrastiveHead',
    'HeadInputs',
    'MCLHead',
    'ModalityAdversarialHead',
    'PredictionAlignmentHead',
    'TrainingSetInfo',
    'WILHead',
    'batch_hard_triplet_loss',
    'modality_consistency_loss',
    'weighted_identification_loss',
]
