from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from mucg_plugin import MUCGError
from mucg_plugin.datasets import CoTeachingBatchSampler, CustomVIReID, IdentityBatchSampler
from mucg_plugin.structures.pseudo_labels import NO_LABEL

CLASS_COUNT, VISIBLE_COUNT, INFRARED_COUNT = 5, 15, 15
LABELS = st.lists(
    st.integers(NO_LABEL, CLASS_COUNT - 1), min_size=INFRARED_COUNT, max_size=INFRARED_COUNT
)
MODES = st.sampled_from([{}, {'stand_ins': True}, {'visible_only': True}])


@pytest.fixture(scope='module')
def dataset(dataset_root):
    return CustomVIReID(dataset_root)


def make_sampler(
    dataset,
    sampler_type=IdentityBatchSampler,
    labels=None,
    rank=0,
    world_size=1,
    epoch=0,
    **options,
):
    base = SimpleNamespace(dataset=dataset, seed=0, epoch=epoch, rank=rank, world_size=world_size)
    defaults = {'batch_size': 12, 'images_per_person': 2, 'steps_per_epoch': 20}
    sampler = sampler_type(base, **defaults | options)
    if labels is not None:
        sampler.states[0].labels = torch.tensor(labels)
    return sampler


@given(labels=LABELS, mode=MODES, identity_count=st.integers(2, 6), image_count=st.integers(1, 4))
@example(labels=[NO_LABEL] * INFRARED_COUNT, mode={}, identity_count=2, image_count=2)
@example(labels=[3] * INFRARED_COUNT, mode={}, identity_count=2, image_count=2)
def test_batch_size_and_label_pairing_hold_for_any_labels(
    dataset, labels, mode, identity_count, image_count
):
    half_size = identity_count * image_count
    options = {'batch_size': 2 * half_size, 'images_per_person': image_count, **mode}
    batches = list(make_sampler(dataset, labels=labels, **options))
    assert [len(batch) for batch in batches] == [2 * half_size] * 20
    index_labels = [int(record.identity) for record in dataset.visible_records] + labels
    for batch in batches:
        for visible, infrared in zip(batch[:half_size], batch[half_size:], strict=True):
            assert visible.label == infrared.label != NO_LABEL
            assert index_labels[visible.sample_index] == visible.label
            assert index_labels[infrared.sample_index] == infrared.label
            assert visible.sample_index < VISIBLE_COUNT
            assert not visible.is_infrared
            assert infrared.is_infrared == ('visible_only' not in mode)
            has_infrared_image = infrared.is_infrared and infrared.label in labels
            assert (infrared.sample_index >= VISIBLE_COUNT) == has_infrared_image


@given(labels=LABELS, mode=MODES, world_size=st.integers(2, 4), step_count=st.integers(1, 9))
@example(labels=[NO_LABEL] * INFRARED_COUNT, mode={}, world_size=2, step_count=3)
def test_ranks_partition_the_single_process_batches(dataset, labels, mode, world_size, step_count):
    options = {'labels': labels, **mode}
    padded_count = step_count + -step_count % world_size
    expected = list(make_sampler(dataset, steps_per_epoch=padded_count, **options))
    for rank in range(world_size):
        sampler = make_sampler(
            dataset, rank=rank, world_size=world_size, steps_per_epoch=step_count, **options
        )
        assert list(sampler) == expected[rank::world_size]
        assert len(sampler) == padded_count // world_size


def test_batches_have_distinct_images_and_equal_class_sizes(dataset):
    for batch in make_sampler(dataset):
        assert len({request.sample_index for request in batch}) == 12
        assert list(Counter(request.label for request in batch).values()) == [4, 4, 4]


def test_epoch_includes_every_image(dataset):
    indices = {request.sample_index for batch in make_sampler(dataset) for request in batch}
    assert indices == set(range(VISIBLE_COUNT + INFRARED_COUNT))


def test_requests_have_the_confidence_of_their_image(dataset):
    sampler = make_sampler(dataset)
    sampler.states[0].confidence = torch.arange(INFRARED_COUNT) / 16
    expected = [1] * VISIBLE_COUNT + [index / 16 for index in range(INFRARED_COUNT)]
    for batch in sampler:
        assert all(request.confidence == expected[request.sample_index] for request in batch)


def test_batches_depend_on_the_epoch(dataset):
    assert list(make_sampler(dataset, epoch=1)) != list(make_sampler(dataset))


@pytest.mark.parametrize(('repeats', 'step_count'), [(1, 3), (2, 5)])
def test_default_epoch_length_covers_the_larger_modality(dataset, repeats, step_count):
    assert len(make_sampler(dataset, steps_per_epoch=None, repeats=repeats)) == step_count


@pytest.mark.parametrize('batch_size', [4, 10])
def test_invalid_batch_size_is_rejected(dataset, batch_size):
    with pytest.raises(MUCGError, match=f'batch_size={batch_size} .* = 4, and at least 8'):
        make_sampler(dataset, batch_size=batch_size)


def test_class_without_infrared_images_is_excluded(dataset):
    sampler = make_sampler(dataset, labels=[index % 4 for index in range(INFRARED_COUNT)])
    assert {request.label for batch in sampler for request in batch} == {0, 1, 2, 3}


def test_classes_without_infrared_images_get_synthetic_infrared(dataset):
    sampler = make_sampler(dataset, stand_ins=True)
    sampler.states[0].labels[:3] = 2
    samples = [dataset[request] for batch in sampler for request in batch[6:]]
    actual = {(sample['label'], sample['is_synthetic']) for sample in samples}
    assert actual == {(0, True), (1, True), (2, False), (3, True), (4, True)}


def test_co_teaching_groups_each_batch_by_the_other_networks_labels(dataset):
    sampler = make_sampler(dataset, CoTeachingBatchSampler)
    assert not sampler.states[0].labels.equal(sampler.states[1].labels)
    for batch in sampler:
        for network in (0, 1):
            other_labels = sampler.states[1 - network].labels
            for request in batch[network::2][6:]:
                assert request.label == other_labels[request.sample_index - VISIBLE_COUNT]


def test_samples_contain_no_path_or_identity(dataset):
    sample = dataset[next(iter(make_sampler(dataset)))[-1]]
    expected = {'img', 'sample_index', 'label', 'confidence', 'is_infrared', 'is_synthetic', 'seed'}
    assert sample.keys() == {*expected, 'camera_index'}
