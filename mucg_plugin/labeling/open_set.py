"""Detection of infrared images whose identity has no visible image."""

from torch import Tensor


def compute_class_fit(logits: Tensor, labels: Tensor) -> Tensor:
    """Divide each image's logit for its label by the largest logit of any image for that class.

    An unknown identity is still assigned some class, where it scores below that class's own images.

    Args:
        logits: (images, classes).
        labels: (images,). NO_LABEL is read as class 0.

    Returns:
        (images,) ratios of at most 1, on the CPU.
    """
    labels = labels.clamp(min=0).to(logits.device)
    label_logits = logits.gather(1, labels[:, None])[:, 0]
    return (label_logits / logits.amax(0).clamp(min=1e-6)[labels]).cpu()
