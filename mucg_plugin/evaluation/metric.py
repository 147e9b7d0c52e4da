"""Scoring as an MMEngine metric."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.dist import broadcast_object_list, is_main_process
from mmengine.evaluator import BaseMetric
from mmpretrain.registry import METRICS
from torch import Tensor

from mucg_plugin.engine.distributed import all_gather_by_index
from mucg_plugin.evaluation.features import save_features
from mucg_plugin.evaluation.reranking import list_reranking_options
from mucg_plugin.evaluation.scoring import flatten_metrics, score_protocols


@METRICS.register_module()
class VIReIDMetric(BaseMetric):
    """CMC, mAP and mINP under every protocol of the test dataset.

    Args:
        rerank: True for k-reciprocal re-ranking, or 'cross-modality'. It is a test-time option.
        features_file: The path at which to save the test features, or None.
    """

    default_prefix = ''

    def __init__(self, rerank: bool | str = False, features_file: str | None = None) -> None:
        super().__init__()
        self.rerank, self._reranking_options = rerank, list_reranking_options(rerank)
        self.features_file = features_file
        self.protocols: dict[str, dict[str, Any]] = {}  # details of the latest scores
        self.feature_options: list[str] = []

    @property
    def test_time_options(self) -> list[str]:
        """The options of feature extraction, such as 'flip', and those of scoring."""
        return [*self.feature_options, *self._reranking_options]

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        features = torch.stack([sample['feature'] for sample in data_samples])
        self.feature_options = data_samples[0]['extras']
        self.results.append((data_batch['data_samples'].indices, features))

    def evaluate(self, size: int) -> dict[str, float]:
        # The stock method pickles through a shared directory, and relies on the sample order.
        features = all_gather_by_index(self.results, size)
        metrics = [self.compute_metrics(features) if is_main_process() else {}]
        broadcast_object_list(metrics)
        return metrics[0]

    def compute_metrics(self, features: Tensor) -> dict[str, float]:
        records, protocols = self.dataset_meta['records'], self.dataset_meta['protocols']
        if self.features_file:
            paths = [record.path for record in records]
            save_features(self.features_file, paths, features, self.feature_options)
        self.protocols = score_protocols(features, records, protocols, self.rerank)
        return flatten_metrics(self.protocols)
