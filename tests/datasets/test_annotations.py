import csv
import unicodedata

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import (
    assert_cli_error,
    edit_annotations,
    run_cli,
)

from mucg_plugin import MUCGError
from mucg_plugin.datasets import CustomVIReID
from mucg_plugin.datasets.annotations import COLUMNS, read_annotations
from mucg_plugin.utils.file_io import write_csv

DIALECTS = {
    'byte-order mark': lambda text: '\ufeff' + text,
    'semicolons': lambda text: text.replace(',', ';'),
    'tabs': lambda text: text.replace(',', '\t'),
    'separator hint': lambda text: 'sep=;\n' + text.replace(',', ';'),
    'CRLF': lambda text: text.replace('\n', '\r\n'),
    'title': lambda text: 'Gate cameras, May\n\n' + text,
    'empty rows': lambda text: text.replace('\n', '\n,,,\n\n'),
    'empty column': lambda text: text.replace('\n', ',\n'),
    'letter case': lambda text: text.replace('path', 'Path').replace(',train', ',TRAIN'),
    'padding': lambda text: text.replace(',', ' ,  '),
    'backslashes': lambda text: text.replace('figures/', '.\\figures\\'),
    'IR and RGB': lambda text: text.replace(',infrared', ',IR').replace(',visible', ',RGB'),
    'thermal': lambda text: text.replace(',infrared', ',Thermal'),
    'other order': lambda text: '\n'.join(
        ','.join(line.split(',')[::-1]) for line in text.split('\n')
    ),
}


def read_entries(root):
    index = read_annotations(root / 'annotations.csv')
    assert not index.errors
    return [
        [(record.path, record.is_infrared, record.identity) for record in records]
        for records in (index.train, index.test)
    ]


@pytest.mark.parametrize('dialect', DIALECTS)
def test_csv_dialects_give_the_same_records(dataset_root, mutable_dataset_root, dialect):
    text = (mutable_dataset_root / 'annotations.csv').read_text('utf-8-sig')
    (mutable_dataset_root / 'annotations.csv').write_bytes(DIALECTS[dialect](text).encode())
    assert read_entries(mutable_dataset_root) == read_entries(dataset_root)
    assert read_entries(mutable_dataset_root)[1][-1] == ('figures/007_infrared_2.png', True, '007')


@pytest.mark.parametrize(
    ('encode', 'message'),
    [
        (lambda text: text.replace('split', 'fold').encode(), 'missing: split'),
        (lambda text: text.replace('identity', 'identity,Path').encode(), 'two columns named'),
        (lambda text: text.encode('utf-16'), 'not UTF-8'),
        (lambda text: b'', 'needs a header'),
        (lambda text: text.replace(',visible', ',depth', 1).encode(), "row 2: modality 'depth'"),
        (lambda text: text.replace(',train', ',dev', 1).encode(), "row 2: split 'dev'"),
        (lambda text: text.replace(',000\n', ',\n', 1).encode(), 'row 2: only infrared'),
        (lambda text: text.replace(',000\n', ',Doe, J\n', 1).encode(), 'row 2: more cells'),
        (lambda text: text.replace(',000', ',al', 1).replace(',000', ',Al').encode(), 'in case'),
    ],
)
def test_invalid_file_gives_a_one_line_error(mutable_dataset_root, encode, message):
    path = mutable_dataset_root / 'annotations.csv'
    path.write_bytes(encode(path.read_text('utf-8-sig')))
    with assert_cli_error(message):
        run_cli('check-data', 'mucg_custom', '--data-root', mutable_dataset_root)


def test_identities_are_normalized(mutable_dataset_root):
    spellings = iter(['Zoë Ann', 'Zoe\u0308\xa0Ann', 'Zoë  Ann\0'])
    edit_annotations(
        mutable_dataset_root, lambda row: row.update(identity=next(spellings, row['identity']))
    )
    assert CustomVIReID(mutable_dataset_root).identities == ['001', '002', '003', '004', 'Zoë Ann']


@pytest.fixture(scope='module')
def annotations_path(tmp_path_factory):
    return tmp_path_factory.mktemp('annotations') / 'annotations.csv'


# The reader removes NUL, collapses whitespace and applies NFC, so these are its fixed points.
CHARACTERS = st.characters(codec='utf-8', exclude_characters='\0') | st.sampled_from(',;|"\'=+-@ ')
IDENTITIES = (
    st.text(CHARACTERS)
    .map(lambda text: ' '.join(unicodedata.normalize('NFC', text).split()))
    .filter(bool)
)


@given(st.lists(IDENTITIES, max_size=5))
@example(['=1+1', "'=1+1", "'quoted", '007', 'Doe, "J"', '\ufeffa', 'identity'])
def test_unicode_identities_round_trip(annotations_path, identities):
    rows = [(f'{index}.png', 'visible', 'test', name) for index, name in enumerate(identities)]
    write_csv(annotations_path, [COLUMNS, *rows])
    index = read_annotations(annotations_path)
    assert index.errors == []
    assert [record.identity for record in index.test] == identities


CSV_TOKENS = st.sampled_from([b',', b';', b'"', b'\n', b'\r', b'\0', b'a.png,ir,train,', b'path'])


@given(
    header=st.sampled_from([b'', b'path,modality,split,identity\n']),
    body=st.lists(st.binary(max_size=8) | st.text(max_size=8).map(str.encode) | CSV_TOKENS),
)
@example(header=b'', body=[b'\xff'])
@example(header=b'', body=[b'a' * (csv.field_size_limit() + 1)])
def test_arbitrary_bytes_raise_only_mucg_error(annotations_path, header, body):
    annotations_path.write_bytes(header + b''.join(body))
    try:
        index = read_annotations(annotations_path)
    except MUCGError as error:
        assert str(annotations_path) in str(error)
    else:
        assert all(record.path for record in [*index.train, *index.test])
