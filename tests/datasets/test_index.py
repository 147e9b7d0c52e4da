import pytest

from mucg_plugin.datasets import LLCM, SYSUMM01, RegDB


@pytest.mark.parametrize(
    ('name', 'dataset_type'), [('sysu', SYSUMM01), ('regdb', RegDB), ('llcm', LLCM)]
)
def test_windows_index_files_and_system_files_give_the_same_index(make_dataset, name, dataset_type):
    root = make_dataset(name)
    expected = dataset_type(root).index
    for path in list(root.rglob('*.txt')):
        text = path.read_text().replace('/', '\\').replace('\n', '\r\n')
        path.write_bytes(f'\ufeff{text}\r\n'.encode())
    for directory in {(root / record.path).parent for record in expected.test}:
        for system_file in ('Thumbs.db', '.DS_Store', '._0001.jpg'):
            (directory / system_file).write_text('junk')
    assert dataset_type(root).index == expected
