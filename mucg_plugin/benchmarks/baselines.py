"""Conventional implementations: the baselines for timing, and references for the tests."""

import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torchvision
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

from mucg_plugin.evaluation.protocols import Protocol, ReIDLabels
from mucg_plugin.structures.image_record import ImageRecord


def build_plain_resnet50(class_count: int) -> nn.Module:
    """Return torchvision's ResNet-50 with a last stride of 1."""
    network = torchvision.models.resnet50(num_classes=class_count)
    network.layer4[0].conv2.stride = network.layer4[0].downsample[0].stride = (1, 1)
    return network


def build_pillow_loader(size: Sequence[int], augment: bool) -> Callable[[str], Tensor]:
    """Return a function from an image path to a normalized (3, height, width) tensor."""
    resize = transforms.Resize(size, transforms.InterpolationMode.LANCZOS)
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    steps = [transforms.ToTensor(), normalize]
    if augment:
        grayscale, flip = transforms.RandomGrayscale(0.5), transforms.RandomHorizontalFlip()
        steps = [grayscale, flip, *steps, transforms.RandomErasing()]
    pipeline = transforms.Compose([resize, *steps])
    return lambda path: pipeline(Image.open(path).convert('RGB'))


def score_queries_in_loop(
    similarity: np.ndarray,
    queries: ReIDLabels,
    gallery: ReIDLabels,
    protocol: Protocol,
    sort_kind: Any = 'stable',
) -> np.ndarray:
    """Return (valid queries, 3): the rank of the first match, AP and INP of each query."""
    ignored = (
        protocol.ignore(queries, gallery) if protocol.ignore else np.zeros(similarity.shape, bool)
    )
    scores = []
    for query, order in enumerate(np.argsort(-similarity, axis=1, kind=sort_kind)):
        identities = gallery.identity[order[~ignored[query, order]]]
        ranks = np.flatnonzero(identities == queries.identity[query]) + 1
        if not len(ranks):
            continue
        first_match = ranks[0]
        if protocol.cmc_by_identity:
            identities = identities[np.sort(np.unique(identities, return_index=True)[1])]
            first_match = np.flatnonzero(identities == queries.identity[query])[0] + 1
        scores.append(
            (first_match, np.mean(np.arange(1, len(ranks) + 1) / ranks), len(ranks) / ranks[-1])
        )
    return np.array(scores).reshape(-1, 3)


def score_protocols_in_loop(
    features: Tensor,
    records: Sequence[ImageRecord],
    protocols: Sequence[Protocol],
    sort_kind: Any = 'stable',
) -> dict[str, float]:
    """Compute `flatten_metrics(score_protocols(...))` in float64, one query at a time."""
    normalized = nn.functional.normalize(features.double()).numpy()
    labels = ReIDLabels.from_records(records)
    metrics: dict[str, float] = {}
    for protocol in protocols:
        trials = []
        for queries, gallery in protocol.trials:
            similarity = normalized[queries] @ normalized[gallery].T
            first_match, ap, inp = score_queries_in_loop(
                similarity, labels.take(queries), labels.take(gallery), protocol, sort_kind
            ).T
            trials.append(
                [*((first_match <= k).mean() for k in (1, 10, 20)), ap.mean(), inp.mean()]
            )
        names = (f'{protocol.name}/{name}' for name in ('rank1', 'rank10', 'rank20', 'mAP', 'mINP'))
        metrics.update(zip(names, 100 * np.mean(trials, 0), strict=True))
    return metrics


def solve_sinkhorn_float64(logits: Tensor, tolerance: float, gamma: float = 25) -> Tensor:
    """Return the labels of OTLA's iteration, with the stopping criterion of `solve_sinkhorn`."""
    kernel = logits.double().softmax(1).pow(gamma)
    image_count, class_count = kernel.shape
    image_scale = kernel.new_full((image_count,), 1 / image_count)
    class_scale = kernel.new_zeros(class_count)
    while True:
        totals = class_count * (image_scale @ kernel)
        if (class_scale * totals - 1).abs().max() <= tolerance:
            return (kernel * class_scale).argmax(1)
        class_scale = 1 / totals
        image_scale = 1 / (image_count * (kernel @ class_scale))


def solve_sinkhorn_pot(logits: Tensor, tolerance: float, gamma: float = 25) -> np.ndarray:
    """Return POT's labels. It stops on an L2 norm: the largest that `tolerance` permits."""
    import ot

    cost, threshold = -logits.double().log_softmax(1).numpy(), tolerance / logits.shape[1] ** 0.5
    return ot.sinkhorn([], [], cost, 1 / gamma, numItermax=10**5, stopThr=threshold).argmax(1)


def load_fastreid_evaluator() -> Callable:
    """Load fast-reid's compiled evaluator, without importing the package and its dependencies.

    Raises:
        ModuleNotFoundError: If fast-reid is not installed, or its extension is not compiled.
    """
    package = importlib.util.find_spec('fastreid')
    directories = package.submodule_search_locations if package else None
    for directory in directories or []:
        for path in Path(directory).rglob('rank_cy*.so'):
            spec = importlib.util.spec_from_file_location('rank_cy', path)
            assert spec and spec.loader
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module.evaluate_cy
    raise ModuleNotFoundError('fastreid, with its rank_cylib compiled')
