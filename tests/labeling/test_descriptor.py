import pytest
import torch

from mucg_plugin.labeling.descriptor import score_descriptors


@pytest.mark.parametrize('is_aligned', [True, False])
def test_identities_are_found_in_cells_or_in_rows(is_aligned, torch_seed):
    labels = torch.arange(20).repeat_interleave(6)
    identities = torch.randn(20, 8, 4, 16)
    if is_aligned:  # the row means carry no identity
        identities -= identities.mean(2, keepdim=True)
        visible = infrared = identities
    else:  # each modality has its own strong pattern within a row
        patterns = 4 * torch.randn(2, 20, 8, 4, 16)
        visible, infrared = identities[:, :, :1] + patterns - patterns.mean(3, keepdim=True)
    visible, infrared = (
        (grids[labels] + torch.randn(120, 8, 4, 16)).flatten(1, 2) for grids in (visible, infrared)
    )
    predictions, top_scores = score_descriptors(visible, labels, infrared)
    assert top_scores.classes[:, 0].tolist() == labels.tolist()
    assert (predictions.logits.argmax(1) == labels).float().mean() > 0.95
