import errno
from unittest.mock import Mock

import pytest
from support import read_csv

from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.file_io import unescape_cell, write_atomically, write_csv


def test_failed_write_leaves_only_the_previous_file(tmp_path, monkeypatch):
    write_atomically(tmp_path / 'file', 'old')
    monkeypatch.setattr('os.fsync', Mock(side_effect=OSError(errno.ENOSPC, 'No space left')))
    with pytest.raises(MUCGError, match='No space left'):
        write_atomically(tmp_path / 'file', 'new')
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {'file': 'old'}


@pytest.mark.parametrize(
    ('cell', 'escaped'), [('=1', "'=1"), ('@a', "'@a"), ("'-1", "''-1"), ("'a", "'a")]
)
def test_formula_escaping_is_reversible(tmp_path, cell, escaped):
    write_csv(tmp_path / 'file.csv', [['value'], [cell]])
    assert read_csv(tmp_path / 'file.csv') == [{'value': escaped}]
    assert unescape_cell(escaped) == cell


def test_write_preserves_other_partial_files_and_link_targets(tmp_path):
    (download := tmp_path / '.file.part').write_text('user data')
    (tmp_path / '.mucg-file.part').symlink_to(download)
    write_atomically(tmp_path / 'file', 'new')
    assert download.read_text() == 'user data'
    assert (tmp_path / 'file').read_text() == 'new'
