import torch
from hypothesis import given
from hypothesis import strategies as st

from mucg_plugin.structures.pseudo_labels import NO_LABEL, PseudoLabels


def build_vector_strategy(elements):
    return st.lists(elements, min_size=6, max_size=6).map(torch.tensor)


LABELS = build_vector_strategy(st.integers(NO_LABEL, 2))
MASKS = build_vector_strategy(st.booleans())
CONFIDENCES = build_vector_strategy(st.floats(0, 1, width=32))
UPDATES = st.lists(
    st.tuples(st.just(PseudoLabels.set_labels), LABELS)
    | st.tuples(st.just(PseudoLabels.set_confidence), CONFIDENCES)
)


def test_setters_change_only_unannotated_images():
    state = PseudoLabels(torch.tensor([2, NO_LABEL, NO_LABEL]), torch.tensor([True, True, False]))
    state.set_labels(torch.tensor([0, 0, 0]))
    state.set_confidence(torch.full((3,), 0.25))
    assert state.labels.tolist() == [2, NO_LABEL, 0]
    assert state.confidence.tolist() == [1, 0, 0.25]


@given(LABELS, MASKS, UPDATES)
def test_annotated_labels_are_invariant_under_updates(labels, is_annotated, updates):
    state = PseudoLabels(labels.clone(), is_annotated)
    for setter, value in updates:
        setter(state, value)
        assert state.labels[is_annotated].equal(labels[is_annotated])
        assert (state.confidence[is_annotated & (labels != NO_LABEL)] == 1).all()


@given(LABELS, MASKS, UPDATES, CONFIDENCES)
def test_set_confidence_gives_unlabeled_images_zero(labels, is_annotated, updates, confidence):
    state = PseudoLabels(labels, is_annotated)
    for setter, value in updates:
        setter(state, value)
    state.set_confidence(confidence)
    assert not state.confidence[state.labels == NO_LABEL].any()
