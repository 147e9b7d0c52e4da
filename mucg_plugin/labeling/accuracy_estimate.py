"""An estimate of the fraction of correct pseudo-labels that reads no infrared identity.

The initial backbone's scores of an image are modeled as one draw from N(mu, 1), for its identity,
and draws from N(0, 1) for the other classes. The posterior of a class is then proportional to
`exp(mu * score)`, and `mu` is fitted by maximum likelihood. The scores precede training, so a
memorized label does not raise the estimate.
"""

import math
from statistics import NormalDist

import torch
from torch import Tensor

from mucg_plugin.structures.pseudo_labels import NO_LABEL, TopScores

_MAX_MEAN, _MEAN_STEP, _MAX_FIT_ROWS = 10.0, 0.05, 2048
_NOISE_FRACTION = 0.6


def estimate_label_accuracy(scores: TopScores, labels: Tensor, class_count: int) -> float:
    """Return the mean posterior of the (images,) `labels` other than NO_LABEL, or 0 without any."""
    rows = scores.values[:: 1 + len(labels) // _MAX_FIT_ROWS]
    mean = max(
        torch.arange(0, _MAX_MEAN, _MEAN_STEP).tolist(),
        key=lambda mean: _compute_log_evidence(rows, mean, class_count).mean() - mean**2 / 2,
    )
    # Similar-looking identities make real scores heavy-tailed, which the fit mistakes for a weak
    # signal. So `mean` is discounted where it is near the expected maximum of pure noise.
    noise_maximum = NormalDist().inv_cdf((class_count - 0.375) / (class_count + 0.25))
    mean = min(mean, max(0, 2 * (mean - _NOISE_FRACTION * noise_maximum)))
    log_evidence = _compute_log_evidence(scores.values, mean, class_count)
    posteriors = (mean * scores.values - log_evidence[:, None]).exp()
    label_posteriors = (posteriors * (scores.classes == labels[:, None])).sum(1)
    return float(label_posteriors.sum() / (labels != NO_LABEL).sum().clamp(min=1))


def _compute_log_evidence(top_values: Tensor, mean: float, class_count: int) -> Tensor:
    """Return `log(sum(exp(mean * score)))` by row. Omitted scores count as a truncated N(0, 1)."""
    log_evidence = (mean * top_values).logsumexp(1)
    if omitted_count := class_count - top_values.shape[1]:
        limit, log_cdf = top_values[:, -1], torch.special.log_ndtr
        log_mean = mean**2 / 2 + log_cdf(limit - mean) - log_cdf(limit)
        log_evidence = log_evidence.logaddexp(log_mean + math.log(omitted_count))
    return log_evidence
