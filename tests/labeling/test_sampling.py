import torch
from hypothesis import given
from hypothesis import strategies as st

from mucg_plugin.labeling.sampling import sample_per_class, select_calibration_images
from mucg_plugin.utils.class_means import compute_class_means

LABEL_LISTS = st.lists(st.integers(-1, 3), max_size=80)


@given(LABEL_LISTS)
def test_sample_has_up_to_8_images_of_each_class(labels):
    indices = sample_per_class(torch.tensor(labels, dtype=torch.long), 0).tolist()
    assert indices == sorted(set(indices))
    expected = [label for label in range(4) for _ in range(min(8, labels.count(label)))]
    assert sorted(labels[index] for index in indices) == expected


@given(LABEL_LISTS)
def test_class_means_equal_a_loop(labels):
    features, labels = torch.rand(len(labels), 2), torch.tensor(labels, dtype=torch.long)
    expected = torch.stack([features[labels == n].mean(0).nan_to_num() for n in range(4)])
    torch.testing.assert_close(compute_class_means(features, labels, 4), expected)


def test_calibration_sample_is_bounded_and_keeps_the_pairs():
    visible = torch.arange(400).repeat(10)
    infrared = torch.cat([torch.arange(400).repeat(3), torch.full((5000,), -1)])
    indices, labels = select_calibration_images(visible, infrared, 0)
    assert [len(values) for values in labels] == [2048, 2048]
    pairs = set(
        zip(
            torch.cat([visible, infrared])[indices].tolist(),
            torch.cat(labels).tolist(),
            strict=True,
        )
    )
    assert len(pairs) == len(dict(pairs)) == 257
    assert sorted(label for _, label in pairs) == list(range(-1, 256))
