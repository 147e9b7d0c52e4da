"""Statistics of pseudo-labels. The keys are stored in logs as `labels/<key>`."""

from collections.abc import Iterator

import torch
from torch import Tensor

from mucg_plugin.labeling.accuracy_estimate import estimate_label_accuracy
from mucg_plugin.structures.pseudo_labels import NO_LABEL, PseudoLabels


def compute_label_statistics(state: PseudoLabels, class_count: int) -> dict[str, float]:
    """Return the statistics that need no ground truth."""
    is_labeled = state.labels != NO_LABEL
    sizes = state.labels[is_labeled].bincount(minlength=class_count)
    perplexity = float(torch.special.entr(sizes / sizes.sum().clamp(min=1)).sum().exp())
    statistics = {
        'smallest_class': float(sizes.min()),
        'largest_class': float(sizes.max()),
        'empty_classes': float((sizes == 0).sum()),
        'class_diversity': perplexity / min(class_count, len(state.labels)),
        'unlabelled_share': compute_fraction(~is_labeled),
        'confident_share': compute_fraction((state.confidence > 0.5) & is_labeled),
        **state.diagnostics,
    }
    if (accuracy := estimate_state_accuracy(state, class_count)) is not None:
        statistics['estimated_accuracy'] = accuracy
    if state.predictions is not None:
        statistics['feature_spread'] = float(state.predictions.features.var(0, correction=0).sum())
    return statistics


def estimate_state_accuracy(state: PseudoLabels, class_count: int) -> float | None:
    """Call `estimate_label_accuracy` on the labels that are not annotated, if there are scores."""
    if state.descriptor_scores is None or state.is_annotated.all():
        return None
    labels = state.labels.masked_fill(state.is_annotated, NO_LABEL)
    return estimate_label_accuracy(state.descriptor_scores, labels, class_count)


def compute_label_accuracy(
    labels: Tensor, confidence: Tensor, ground_truth: Tensor
) -> dict[str, float]:
    """Compare (images,) `labels` with `ground_truth`, which is NO_LABEL for unknown identities."""
    is_correct, is_unknown = labels == ground_truth, ground_truth == NO_LABEL
    statistics = {'accuracy': compute_fraction(is_correct)}
    if (labels != NO_LABEL).any():
        statistics['precision'] = compute_fraction(is_correct[labels != NO_LABEL])
    if is_correct.any() and not is_correct.all():
        statistics['confidence_auc'] = _compute_roc_auc(confidence, is_correct)
    if is_unknown.any():
        statistics['strangers_found'] = compute_fraction(labels[is_unknown] == NO_LABEL)
        statistics['known_rejected'] = compute_fraction(labels[~is_unknown] == NO_LABEL)
    return statistics


def find_collapse_warnings(statistics: dict[str, float]) -> Iterator[str]:
    """Describe each sign of collapse in the result of `compute_label_statistics`."""
    if (diversity := statistics['class_diversity']) < 0.25:
        yield f'the labels are concentrated in a few classes (class_diversity={diversity:.2f})'
    if (variance := statistics['feature_spread']) < 1e-3:
        yield f'all infrared images have a nearly constant feature (feature_spread={variance:.1g})'


def compute_fraction(mask: Tensor) -> float:
    """Return the fraction of True elements."""
    return float(mask.float().mean())


def _compute_roc_auc(confidence: Tensor, is_correct: Tensor) -> float:
    if confidence.min() == confidence.max():
        return 0.5  # as in the first epoch, which then skips the slow import
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(is_correct, confidence))
