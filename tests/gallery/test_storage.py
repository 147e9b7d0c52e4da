import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from mucg_plugin import MUCGError
from mucg_plugin.gallery.gallery import Calibration, GalleryEntry
from mucg_plugin.gallery.quantization import quantize_features
from mucg_plugin.gallery.storage import GalleryFile

# Exits after uncommitted pages have reached the file, as a killed `mucg index` would.
INTERRUPTED_WRITE = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute('PRAGMA cache_size = 1')
database.execute('DELETE FROM entries')
database.executemany('INSERT INTO entries (signs) VALUES (?)', [[bytes(50000)]] * 40)
os._exit(0)
"""


def add_entries(gallery_file, identities, channels=64, source='/images/a.png'):
    features = np.random.default_rng(len(identities)).normal(size=(len(identities), channels))
    codes = quantize_features(features / np.linalg.norm(features, axis=1, keepdims=True))
    entries = [GalleryEntry(source, identity, (1, 2, 3, 4)) for identity in identities]
    gallery_file.add_entries(entries, codes, [None] * len(entries))
    return entries, codes


def read_identities(gallery_file):
    return [entry.identity for entry in gallery_file.read_gallery().entries]


@pytest.fixture
def gallery_file(tmp_path):
    gallery_file = GalleryFile(tmp_path / 'caméra?#' / 'site.gallery', 'model', 'visible')
    add_entries(gallery_file, ['anna', '', 'bert', 'anna'])
    return gallery_file


def test_extension_appends_entries_and_codes(gallery_file):
    entries, codes = add_entries(gallery_file, ["'; --", '007'])
    gallery = gallery_file.read_gallery()
    assert gallery.entries[4:] == entries
    for actual, expected in zip(gallery.features, codes, strict=True):
        np.testing.assert_array_equal(actual[4:], expected)


def test_a_million_features_of_8192_channels_fit_in_4_gigabytes(tmp_path):
    gallery_file = GalleryFile(tmp_path / 'site.gallery', 'model', 'visible')
    add_entries(gallery_file, ['person'] * 1000, 8192, source='p' * 200)
    assert gallery_file.path.stat().st_size < 4e9 / 1000


@pytest.mark.parametrize(
    ('settings', 'message'),
    [(('other', 'visible'), 'another model'), (('model', 'infrared'), "modality='visible'")],
)
def test_other_settings_are_rejected(gallery_file, settings, message):
    with pytest.raises(MUCGError, match=message):
        add_entries(GalleryFile(gallery_file.path, *settings), ['carl'])
    assert len(read_identities(gallery_file)) == 4


def test_later_format_version_is_rejected(gallery_file):
    with closing(sqlite3.connect(gallery_file.path)) as database:
        database.execute('PRAGMA user_version = 2')
    with pytest.raises(MUCGError, match='format version 2'):
        gallery_file.read_gallery()


def test_truncated_file_is_rejected(gallery_file):
    gallery_file.path.write_bytes(gallery_file.path.read_bytes()[:100000])
    with pytest.raises(MUCGError, match='malformed'):
        gallery_file.read_gallery()


def test_other_database_is_preserved(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / 'other.db')) as database:
        database.execute('CREATE TABLE entries (note)')
    expected = path.read_bytes()
    with pytest.raises(MUCGError, match='not a gallery'):
        add_entries(GalleryFile(path, 'model', 'visible'), ['anna'])
    assert path.read_bytes() == expected


def test_interrupted_write_loses_nothing(gallery_file):
    size = gallery_file.path.stat().st_size
    subprocess.run([sys.executable, '-c', INTERRUPTED_WRITE, gallery_file.path], check=True)
    assert gallery_file.path.stat().st_size > size
    assert read_identities(gallery_file) == ['anna', '', 'bert', 'anna']


def test_failed_extension_adds_nothing(gallery_file, monkeypatch):
    monkeypatch.setattr('mucg_plugin.gallery.storage.MAX_IMAGES', 5)
    with pytest.raises(MUCGError, match='Too many gallery images: 6'):
        add_entries(gallery_file, ['carl', 'dora'])
    assert len(read_identities(gallery_file)) == 4


def test_removal_erases_the_name_and_the_features(gallery_file):
    magnitudes = gallery_file.read_gallery().features.magnitudes[0].tobytes()
    assert gallery_file.remove_identities(['anna', ' anna']) == 2
    assert read_identities(gallery_file) == ['', 'bert']
    content = gallery_file.path.read_bytes()
    assert b'anna' not in content
    assert magnitudes not in content


@pytest.mark.parametrize('identity', ['Anna', ''])
def test_unknown_identity_removes_nothing(gallery_file, identity):
    with pytest.raises(MUCGError, match=f'no identity {identity!r}'):
        gallery_file.remove_identities(['bert', identity])
    assert len(read_identities(gallery_file)) == 4


def test_calibration_counts_later_additions(gallery_file):
    gallery_file.write_calibration(Calibration(0.5, 0.01, [0.0, 0.1]))
    add_entries(gallery_file, ['carl', 'dora'])
    assert gallery_file.read_gallery().calibration == Calibration(
        0.5, 0.01, [0.0, 0.1], added_count=2
    )
