import numpy as np
import torch
from clustered_predictions import make_clustered_predictions
from scipy import stats

from mucg_plugin.labeling import selection
from mucg_plugin.labeling.selection import sample_for_audit, select_for_annotation
from mucg_plugin.structures.pseudo_labels import NO_LABEL, PseudoLabels


def test_selection_covers_each_low_confidence_identity(monkeypatch):
    monkeypatch.setattr(selection, '_NEIGHBOR_COUNT', 12)
    state, predictions, ground_truth = make_clustered_predictions()
    state.confidence = (ground_truth % 2).float()
    assert sorted(ground_truth[select_for_annotation(state, predictions, 2)].tolist()) == [0, 2]


def test_selection_excludes_annotated_images():
    state, predictions, _ = make_clustered_predictions()
    state.is_annotated[:40] = True
    assert sorted(select_for_annotation(state, predictions, 48)) == list(range(40, 48))


def make_audit_state():
    """Return 30 images, of which 0 to 4 are annotated and 5 to 9 are rejected."""
    state = PseudoLabels(torch.arange(30) % 3, torch.arange(30) < 5)
    state.labels[5:10] = NO_LABEL
    state.set_confidence(torch.linspace(0, 1, 30))
    return state


def test_audit_sample_excludes_annotated_and_rejected_images():
    assert sorted(sample_for_audit(make_audit_state(), 50, seed=0)) == list(range(10, 30))


def test_audit_sample_is_uniform():
    state = make_audit_state()
    indices = np.ravel([sample_for_audit(state, 4, seed) for seed in range(500)])
    assert stats.chisquare(np.bincount(indices, minlength=30)[10:]).pvalue > 0.01


def test_larger_audit_sample_starts_with_the_smaller_one():
    state = make_audit_state()
    assert sample_for_audit(state, 12, seed=3)[:5] == sample_for_audit(state, 5, seed=3)
