"""The model, its components and its loss heads."""

from mucg_plugin.models import augments, heads, losses
from mucg_plugin.models.co_teaching import CoTeachingModel
from mucg_plugin.models.dimg import DIMGNeck
from mucg_plugin.models.embedder import StripeEmbedder
from mucg_plugin.models.encoder import VIReIDEncoder
from mucg_plugin.models.multi_stage_embedder import MultiStageEmbedder
from mucg_plugin.models.preprocessor import VIReIDDataPreprocessor
from mucg_plugin.models.reid import VIReIDModel
from mucg_plugin.models.trained_encoder import TrainedVIReIDEncoder

__all__ = [
    'CoTeachingModel',
    'DIMGNeck',
    'MultiStageEmbedder',
    'StripeEmbedder',
    'TrainedVIReIDEncoder',
    'VIReIDDataPreprocessor',
    'VIReIDEncoder',
    'VIReIDModel',
    'augments',
    'heads',
    'losses',
]
