"""The gallery file: an SQLite database, in which each change is one transaction."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from mucg_plugin.datasets.identities import normalize_identity
from mucg_plugin.gallery.gallery import Calibration, Gallery, GalleryEntry
from mucg_plugin.gallery.quantization import FeatureCodes
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.file_io import check_format_version
from mucg_plugin.utils.limits import MAX_IMAGES, check_limit

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b'MUCG')
_SQLITE_HEADER = b'SQLite format 3\0'
_LOCK_TIMEOUT_SECONDS = 120
_SCHEMA = (
    f'PRAGMA application_id = {_APPLICATION_ID}',
    f'PRAGMA user_version = {FORMAT_VERSION}',
    'CREATE TABLE settings (fingerprint TEXT, modality TEXT, calibration TEXT)',
    'CREATE TABLE entries (id INTEGER PRIMARY KEY, key BLOB UNIQUE, source TEXT, identity TEXT, '
    'box TEXT, scale REAL, signs BLOB, magnitudes BLOB)',
)


def is_gallery_file(path: str | Path) -> bool:
    """Return whether `path` is a file with the header of a gallery."""
    if not Path(path).is_file():
        return False
    with open(path, 'rb') as file:
        header = file.read(72)
    return header.startswith(_SQLITE_HEADER) and int.from_bytes(header[68:]) == _APPLICATION_ID


class GalleryFile:
    """Reads and changes a gallery file. Several processes may use it at once.

    Each method raises `MUCGError` if the file is not a gallery of this format version, is
    corrupt, or does not have the given `fingerprint` and `modality`.

    Args:
        path: The file.
        fingerprint: The fingerprint of the model. None accepts any, and cannot add entries.
        modality: The modality of the entries. None accepts any, and cannot add entries.
    """

    def __init__(
        self, path: str | Path, fingerprint: str | None = None, modality: str | None = None
    ) -> None:
        self.path, self.fingerprint, self.modality = Path(path), fingerprint, modality

    def read_gallery(self) -> Gallery:
        """Load all entries. Raise `MUCGError` if there is none."""
        with self._begin_transaction() as database:
            (modality,) = database.execute('SELECT modality FROM settings').fetchone()
            calibration = _read_calibration(database)
            entries, scales, signs, magnitudes = [], [], bytearray(), bytearray()
            for source, identity, box, scale, row_signs, row_magnitudes in database.execute(
                'SELECT source, identity, box, scale, signs, magnitudes FROM entries ORDER BY id'
            ):
                entries.append(GalleryEntry(source, identity, box and tuple(json.loads(box))))
                scales.append(scale)
                signs += row_signs
                magnitudes += row_magnitudes
        if not entries:
            raise MUCGError(f'The gallery {self.path} is empty. Add images with `mucg index`.')
        codes = FeatureCodes(
            np.frombuffer(signs, np.uint8).reshape(len(entries), -1),
            np.frombuffer(magnitudes, np.uint8).reshape(len(entries), -1),
            np.array(scales, np.float32),
        )
        return Gallery(modality, entries, codes, calibration)

    def read_summary(self) -> tuple[int, Calibration | None]:
        """Return the number of entries, and the calibration."""
        with self._begin_transaction() as database:
            return _count_entries(database), _read_calibration(database)

    def read_identities_by_key(self) -> dict[bytes, str]:
        """Return the identity of each entry that has a key. A missing file has no entries."""
        if not self._has_content():
            return {}
        self._create_file()  # the rollback of an interrupted creation leaves no schema
        with self._begin_transaction() as database:
            return dict(database.execute('SELECT key, identity FROM entries WHERE key NOT NULL'))

    def add_entries(
        self, entries: Sequence[GalleryEntry], codes: FeatureCodes, keys: Sequence[bytes | None]
    ) -> None:
        """Add entries, and create the file if it is missing. Each replaces the one with its key."""
        rows = [
            (key, source, identity, box and json.dumps(box), float(scale), signs, magnitudes)
            for key, (source, identity, box), signs, magnitudes, scale in zip(
                keys, entries, *codes, strict=True
            )
        ]
        self._create_file()
        with self._begin_transaction(is_write=True) as database:
            previous_count = _count_entries(database)
            database.executemany('REPLACE INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)', rows)
            check_limit(count := _count_entries(database), MAX_IMAGES, 'gallery images')
            if calibration := _read_calibration(database):
                added_count = calibration.added_count + count - previous_count
                _write_calibration(database, calibration._replace(added_count=added_count))

    def remove_identities(self, identities: Sequence[str]) -> int:
        """Erase the entries of `identities` from the file, and return their number.

        Raises:
            MUCGError: If an identity has no entry. Nothing is then removed.
        """
        if isinstance(identities, str):
            raise MUCGError(f'identities must be a list of names, not the string {identities!r}.')
        removed_count = 0
        with self._begin_transaction(is_write=True) as database:
            for identity in dict.fromkeys(normalize_identity(str(name)) for name in identities):
                statement = "DELETE FROM entries WHERE identity = ? AND identity != ''"
                if not (row_count := database.execute(statement, [identity]).rowcount):
                    raise MUCGError(
                        f'The gallery {self.path} has no identity {identity!r}. '
                        'Nothing was removed.'
                    )
                removed_count += row_count
        return removed_count

    def write_calibration(self, calibration: Calibration) -> None:
        """Store `calibration` instead of the previous one."""
        with self._begin_transaction(is_write=True) as database:
            _write_calibration(database, calibration)

    def _has_content(self) -> bool:
        """An interrupted creation leaves an empty file."""
        if not self.path.exists() or (self.path.is_file() and self.path.stat().st_size == 0):
            return False
        if not is_gallery_file(self.path):
            raise MUCGError(f'{self.path} exists and is not a gallery of `mucg index`.')
        return True

    def _create_file(self) -> None:
        """Commit the schema on its own, so that the file has its header before any entry."""
        self._has_content()  # raises for another kind of file
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._connect() as database:
            database.execute('PRAGMA page_size = 65536')  # the default page holds a single entry
            database.execute('BEGIN IMMEDIATE')
            if not database.execute('SELECT 1 FROM sqlite_schema').fetchall():
                for statement in _SCHEMA:
                    database.execute(statement)
                settings = self.fingerprint, self.modality
                database.execute('INSERT INTO settings VALUES (?, ?, NULL)', settings)
            database.execute('COMMIT')

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(
                sqlite3.connect(self.path.resolve(), timeout=_LOCK_TIMEOUT_SECONDS, autocommit=True)
            ) as database:
                database.execute('PRAGMA secure_delete = ON')
                yield database
        except sqlite3.Error as error:
            raise MUCGError(f'Cannot use the gallery {self.path}: {error}.') from error

    @contextmanager
    def _begin_transaction(self, is_write: bool = False) -> Iterator[sqlite3.Connection]:
        if not self._has_content():
            raise MUCGError(f'The gallery {self.path} is missing. Create it with `mucg index`.')
        with self._connect() as database:
            database.execute('BEGIN IMMEDIATE' if is_write else 'BEGIN')
            self._check_settings(database)
            yield database
            database.execute('COMMIT')

    def _check_settings(self, database: sqlite3.Connection) -> None:
        (version,) = database.execute('PRAGMA user_version').fetchone()
        check_format_version(version, FORMAT_VERSION, self.path)
        fingerprint, modality = database.execute(
            'SELECT fingerprint, modality FROM settings'
        ).fetchone()
        if self.fingerprint not in (None, fingerprint):
            raise MUCGError(
                f'The gallery {self.path} was indexed with another model: its fingerprint is '
                f'{fingerprint}, not {self.fingerprint}. Use that model, or index a new gallery.'
            )
        if self.modality not in (None, modality):
            raise MUCGError(
                f'The gallery {self.path} has modality={modality!r}, not {self.modality!r}. '
                'Use one gallery per modality.'
            )


def _count_entries(database: sqlite3.Connection) -> int:
    return database.execute('SELECT count(*) FROM entries').fetchone()[0]


def _read_calibration(database: sqlite3.Connection) -> Calibration | None:
    (text,) = database.execute('SELECT calibration FROM settings').fetchone()
    return Calibration(**json.loads(text)) if text else None


def _write_calibration(database: sqlite3.Connection, calibration: Calibration) -> None:
    database.execute('UPDATE settings SET calibration = ?', [json.dumps(calibration._asdict())])
