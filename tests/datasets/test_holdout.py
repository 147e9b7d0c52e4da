import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import edit_annotations

from mucg_plugin import MUCGError
from mucg_plugin.apis.config import build_dataset, load_config
from mucg_plugin.datasets import SYSUMM01, CustomVIReID, DataIndex, ImageRecord
from mucg_plugin.datasets.holdout import hold_out_identities

RECORDS = [
    ImageRecord(f'{number}_{is_infrared}.png', is_infrared, str(number))
    for number in range(20)
    for is_infrared in (False, True)
]


def get_identities(records):
    return {record.identity for record in records}


def split_records(records, val_fraction):
    hold_out_identities(index := DataIndex(list(records)), val_fraction)
    return index


@given(st.permutations(RECORDS), st.integers(2, 17))
def test_holdout_partitions_identities_in_any_record_order(records, count):
    index = split_records(records, count / 20)
    assert sorted(index.train + index.val) == sorted(RECORDS)
    assert len(get_identities(index.val)) == count == 20 - len(get_identities(index.train))
    assert set(index.val) < set(split_records(RECORDS, (count + 1) / 20).val)


@pytest.mark.parametrize('name', ['sysu', 'regdb', 'llcm'])
def test_benchmark_validates_on_identities_that_it_does_not_train_on(make_dataset, name):
    root = str(make_dataset(name))
    full = build_dataset(load_config(f'mucg_{name}', data_root=root), 'train')
    cfg = load_config(f'mucg_{name}', {'val_fraction': 0.1}, data_root=root)
    train, val = build_dataset(cfg, 'train'), build_dataset(cfg, 'val')
    assert sorted(r.path for r in train.records + val.records) == sorted(
        record.path for record in full.records
    )
    assert get_identities(val.records) == set(full.identities) - set(train.identities)
    assert [protocol.name for protocol in val.metainfo['protocols']] == ['ir2vis', 'vis2ir']


def test_held_out_images_count_toward_the_published_training_split(make_dataset):
    root = make_dataset('sysu')
    assert SYSUMM01(root, val_fraction=0.1).validate() == SYSUMM01(root).validate()


@pytest.mark.parametrize('label', ['', 'N/A'])
def test_unlabeled_infrared_image_prevents_holdout(mutable_dataset_root, label):
    edit_annotations(
        mutable_dataset_root,
        lambda row: '000_infrared_0' not in row['path'] or row.update(identity=label),
    )
    with pytest.raises(MUCGError, match=r'val_fraction=0\.4 needs the identity of every infrared'):
        CustomVIReID(mutable_dataset_root, val_fraction=0.4)


@pytest.mark.parametrize(('fraction', 'message'), [(0.8, 'hold out 4 of the 5'), (10, 'from 0 to')])
def test_excessive_fraction_is_rejected(dataset_root, fraction, message):
    with pytest.raises(MUCGError, match=message):
        CustomVIReID(dataset_root, val_fraction=fraction)
