import shutil
from pathlib import Path

import pytest
from support import (
    edit_annotations,
    run_training,
)


@pytest.fixture(scope='session')
def markup_identity():
    """An identity with spreadsheet formula, HTML and mathtext syntax."""
    return '=<script>alert(1)</script>$\\x$'


@pytest.fixture(scope='session')
def markup_run(markup_identity, dataset_root, tmp_path_factory):
    """(work_dir, dataset root) of a read-only run with `markup_identity` among its identities."""
    directory = tmp_path_factory.mktemp('markup')
    root = Path(shutil.copytree(dataset_root, directory / 'caméra data'))
    edit_annotations(
        root, lambda row: row.update(identity=row['identity'].replace('000', markup_identity))
    )
    return run_training(root, directory / 'run'), root
