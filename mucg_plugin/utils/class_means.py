"""Means of features by class."""

from torch import Tensor


def compute_class_means(features: Tensor, labels: Tensor, class_count: int) -> Tensor:
    """Return the (classes, ...) means of (samples, ...) `features`; 0 for a class without samples.

    Samples with a negative label are ignored.
    """
    is_labeled = labels >= 0
    counts = labels[is_labeled].bincount(minlength=class_count)
    # Unlike index_add_, index_put_ sums in a fixed order on a GPU.
    sums = features.new_zeros(class_count + 1, *features.shape[1:])
    sums.index_put_((labels.where(is_labeled, class_count),), features, accumulate=True)
    return sums[:-1].div_(counts.clamp(min=1).view(-1, *[1] * (features.ndim - 1)))
