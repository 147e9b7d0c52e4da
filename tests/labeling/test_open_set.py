import pytest
import torch

from mucg_plugin.labeling.open_set import compute_class_fit


def test_class_fit_is_label_logit_over_class_maximum():
    logits = torch.tensor([[10.0, 0], [9, 8], [-4, 1], [0, 4]])
    fit = compute_class_fit(logits, torch.tensor([0, 0, 0, 1]))
    assert fit.tolist() == pytest.approx([1, 0.9, -0.4, 0.5])
