import pytest
from support import edit_annotations

from mucg_plugin import MUCGError
from mucg_plugin.datasets import CustomVIReID, ImageRecord
from mucg_plugin.datasets.annotations import COLUMNS
from mucg_plugin.datasets.infrared_labels import merge_infrared_labels
from mucg_plugin.utils.file_io import write_csv

RECORDS = [ImageRecord(path, is_infrared=True) for path in ('a.png', 'b.png', 'c.png')]


def merge_rows(directory, *labels):
    rows = [(path, 'infrared', 'train', identity) for path, identity in labels]
    write_csv(directory / 'labels.csv', [COLUMNS, *rows])
    return merge_infrared_labels(RECORDS, directory / 'labels.csv', {'007'})


def test_labels_are_merged_in_record_order(tmp_path):
    records, errors = merge_rows(tmp_path, ('c.png', 'Stranger'), ('b.png', ''), ('a.png', '007'))
    assert errors == []
    assert [record.identity for record in records] == ['007', '', 'Stranger']


@pytest.mark.parametrize(
    ('label', 'message'),
    [
        (('d.png', '007'), 'row 3: d.png: not an infrared training image'),
        (('b.png', '7'), "row 3: b.png: identity '7' is neither"),
        (('a.png', '007'), 'row 3: a.png: duplicate of labels.csv row 2'),
    ],
)
def test_invalid_row_is_reported(tmp_path, label, message):
    _, [error] = merge_rows(tmp_path, ('a.png', '007'), label)
    assert message in error


def test_file_without_identities_is_reported(tmp_path):
    _, [error] = merge_rows(tmp_path, ('a.png', ''), ('b.png', ''))
    assert 'labels.csv has no infrared training row with an identity' in error


@pytest.mark.parametrize(('modality', 'split'), [('visible', 'train'), ('infrared', 'test')])
def test_label_with_another_modality_or_split_is_reported(tmp_path, modality, split):
    write_csv(tmp_path / 'labels.csv', [COLUMNS, ('a.png', modality, split, '007')])
    _, [error] = merge_infrared_labels(RECORDS, tmp_path / 'labels.csv', {'007'})
    assert 'row 2: a.png: the image is infrared and in train' in error


def test_path_in_another_normal_form_is_matched(tmp_path):
    write_csv(tmp_path / 'labels.csv', [COLUMNS, ('\xe9.png', 'infrared', 'train', '007')])
    records = [ImageRecord('e\u0301.png', is_infrared=True)]
    [record], errors = merge_infrared_labels(records, tmp_path / 'labels.csv', {'007'})
    assert (record.path, record.identity, errors) == ('e\u0301.png', '007', [])


def relabel_first_infrared_image(root, identity):
    edit_annotations(
        root, lambda row: '000_infrared_0' not in row['path'] or row.update(identity=identity)
    )


@pytest.mark.parametrize('identity', ['4', '4.0', 'NA', '-1', '0000', '04O'])
def test_invalid_identity_in_the_dataset_is_a_one_line_error(mutable_dataset_root, identity):
    relabel_first_infrared_image(mutable_dataset_root, identity)
    with pytest.raises(MUCGError, match=f"^In .*row 5.*'{identity}'|^In .*'{identity}'.*row 5"):
        CustomVIReID(mutable_dataset_root, infrared_labels=True).validate()


def test_stranger_in_the_dataset_is_accepted(mutable_dataset_root):
    relabel_first_infrared_image(mutable_dataset_root, 'Stranger')
    dataset = CustomVIReID(mutable_dataset_root, infrared_labels=True)
    dataset.validate()
    assert dataset.encode_labels(dataset.infrared_records[:2]).tolist() == [-1, 0]


def test_placeholder_is_not_ground_truth(mutable_dataset_root):
    relabel_first_infrared_image(mutable_dataset_root, 'NA')
    dataset = CustomVIReID(mutable_dataset_root)
    dataset.validate()
    assert [record.identity for record in dataset.get_infrared_ground_truth()[:2]] == ['', '000']


def test_path_object_selects_the_file(dataset_root, tmp_path):
    row = 'figures/000_infrared_0.png', 'infrared', 'train', '003'
    write_csv(tmp_path / 'labels.csv', [COLUMNS, row])
    dataset = CustomVIReID(dataset_root, infrared_labels=tmp_path / 'labels.csv')
    assert [record.identity for record in dataset.infrared_records] == ['003', *[''] * 14]
