"""Datasets, batch samplers and the types that a dataset subclass needs."""

from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.datasets.collate import vireid_collate
from mucg_plugin.datasets.custom import CustomVIReID
from mucg_plugin.datasets.index import DataIndex
from mucg_plugin.datasets.llcm import LLCM
from mucg_plugin.datasets.regdb import RegDB
from mucg_plugin.datasets.sampler import CoTeachingBatchSampler, IdentityBatchSampler
from mucg_plugin.datasets.synthetic import SyntheticVIReID
from mucg_plugin.datasets.sysu import SYSUMM01
from mucg_plugin.structures.image_record import ImageRecord

__all__ = [
    'LLCM',
    'SYSUMM01',
    'CoTeachingBatchSampler',
    'CustomVIReID',
    'DataIndex',
    'IdentityBatchSampler',
    'ImageRecord',
    'RegDB',
    'SyntheticVIReID',
    'VIReIDDataset',
    'vireid_collate',
]
