"""The kinds of output file, and how to recognize an existing file of each kind.

Where the format has a field for it, a file has a signature. The predicates here recognize files
without one by their structure: the other formats, and the outputs of release 0.1.
"""

import csv
import io
import itertools
import json
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from mucg_plugin.utils.file_io import encode_csv, encode_json, unescape_cell

MATCHES_HEADER = ('query', 'rank', 'match', 'score')
TABLE_HEADER = ('experiment', 'metric', 'mean', 'std', 'runs', 'failed', "the paper's")
_RESULTS_KEYS = {
    'format_version',
    'dataset',
    'test_time_extras',
    'headline',
    'metrics',
    'protocols',
}
_RUN_KEYS = {'epoch', 'infrared_labels_used', 'device', 'test_precision'}
_PAGE_STYLE = 'body { font: 15px/1.5 system-ui, sans-serif; color: #1c2530;'


class OutputKind(NamedTuple):
    """A kind of file that a command writes.

    Attributes:
        name: The name in signatures, which are stored in users' files.
        command: The command that writes it, for error messages.
        file_format: The format of its signature, or None for that of the path's suffix.
        matches_unsigned: Whether a file without a signature is of this kind. It may raise.
    """

    name: str
    command: str
    file_format: str | None = None
    matches_unsigned: Callable[[Path], bool] = lambda path: False


def _read_csv_body(path: Path, header: tuple[str, ...]) -> list[list[str]]:
    """Return the data rows. Raise ValueError unless `write_csv` wrote them under `header`."""
    content = path.read_bytes()
    reader = csv.reader(io.StringIO(content.decode('utf-8-sig'), newline=''))
    _, *rows = ([unescape_cell(cell) for cell in row] for row in reader)
    # A negative number is not escaped, unlike a string that starts with a minus sign.
    typed_rows = [
        [float(cell) if re.fullmatch(r'-\d[\d.e-]*', cell) else cell for cell in row]
        for row in rows
    ]
    if content != encode_csv([header, *typed_rows]) or any(len(r) != len(header) for r in rows):
        raise ValueError(f'{path} is not a table with the columns {header}.')
    return rows


def _is_matches_file(path: Path) -> bool:
    rows = _read_csv_body(path, MATCHES_HEADER)
    top = max(int(rank) for _, rank, _, _ in rows)
    return all(
        [int(row[1]) for row in group] == list(range(1, top + 1))
        and list(group) == sorted(group, key=lambda row: -float(row[3]))
        for group in itertools.batched(rows, top, strict=True)
    )


def _is_table(path: Path) -> bool:
    if path.suffix == '.csv':
        return all(
            (runs + failed).isdecimal() and all(float(cell or 0) >= 0 for cell in (mean, std))
            for _, _, mean, std, runs, failed, _ in _read_csv_body(path, TABLE_HEADER)
        )
    pattern = {
        '.md': r'\| +\| +runs +\|.*\n\|[-:| ]+\n(\|.*\| +\d+ of \d+ +\|.*\n)+',
        '.tex': r'\\begin\{tabular\}\{lr+\}\n(\\hline\n| *& runs .*\n|.* & \d+ of \d+ .*\n)+'
        r'\\end\{tabular\}\n',
    }[path.suffix]
    return re.fullmatch(pattern, path.read_text('utf-8')) is not None


def _is_results_file(path: Path, source_keys: set[str]) -> bool:
    content = path.read_bytes()
    results = json.loads(content)
    extra_keys = results.keys() - _RESULTS_KEYS
    return (
        results.keys() > _RESULTS_KEYS
        and extra_keys <= source_keys
        and content == encode_json(results)
    )


def _is_test_results_file(path: Path) -> bool:
    """MMEngine logs a config for each run and test, and scalars only for a training run."""
    log_names = {log.name for log in path.parent.glob('*/vis_data/*')}
    return log_names == {'config.py'} and _is_results_file(path, _RUN_KEYS)


def _is_feature_file(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    return names == ['format_version.npy', 'paths.npy', 'features.npy', 'extras.npy']


def _is_slim_checkpoint(path: Path) -> bool:
    checkpoint = torch.load(path, 'cpu', weights_only=True, mmap=True)
    has_slim_keys = checkpoint.keys() == {'meta', 'mucg', 'state_dict'}
    return has_slim_keys and 'pseudo_labels' not in checkpoint['mucg']


def _is_page(path: Path, text: str) -> bool:
    page = path.read_text('utf-8')
    return _PAGE_STYLE in page and text in page and page.endswith('</html>')


def _is_figure(path: Path) -> bool:
    with Image.open(path, formats=['PNG']) as image:
        is_matplotlib = image.info['Software'].startswith('Matplotlib')
        return is_matplotlib and (*image.size, round(image.info['dpi'][0])) == (780, 520, 130)


def _is_image_grid(path: Path) -> bool:
    """The grid of release 0.1 has cells of 74 x 154 pixels and white margins."""
    with Image.open(path, formats=['PNG']) as image:
        if image.info or image.mode != 'RGB' or (image.width % 74, image.height % 154) != (30, 10):
            return False
        is_white = (np.asarray(image) == 255).all(2)
    margin_rows = np.isin(np.arange(len(is_white)) % 154, (4, 5, 6))  # between captions and borders
    return bool(is_white[margin_rows].all() and is_white[:, :7].all() and not is_white.all())


MATCHES = OutputKind('matches', 'search', 'csv', _is_matches_file)
MATCHES_GRID = OutputKind('matches-grid', 'search', 'png', _is_image_grid)
PSEUDO_LABELS = OutputKind('pseudo-labels', 'export-labels', 'csv')
SUGGESTIONS = OutputKind('suggestions', 'suggest', 'csv')
SUGGESTIONS_PAGE = OutputKind(
    'suggestions-page', 'suggest', 'html', lambda path: _is_page(path, '<code>stranger</code>')
)
AUDIT_PAGE = OutputKind('audit-page', 'audit', 'html')
REPORT = OutputKind('report', 'report', 'html', lambda path: _is_page(path, '<h2>Results</h2>'))
PLOT = OutputKind('plot', 'plot', None, lambda path: _is_image_grid(path) or _is_figure(path))
SLIM_CHECKPOINT = OutputKind('slim-checkpoint', 'export', None, _is_slim_checkpoint)
ONNX_MODEL = OutputKind(
    'onnx-model', 'export', 'onnx', lambda path: b'Pillow Lanczos, ignoring' in path.read_bytes()
)
FEATURES = OutputKind('features', 'test --features', None, _is_feature_file)
FEATURE_SCORES = OutputKind(
    'feature-scores', 'score-features', 'json', lambda path: _is_results_file(path, {'features'})
)
TEST_RESULTS = OutputKind('test-results', 'test', 'json', _is_test_results_file)
TEST_CONFIG = OutputKind('test-config', 'test', 'py')
TRAIN_RESULTS = OutputKind(
    'train-results', 'train', 'json', lambda path: _is_results_file(path, _RUN_KEYS)
)
TRAIN_CONFIG = OutputKind('train-config', 'train', 'py')
LAST_CHECKPOINT = OutputKind(
    'last-checkpoint',
    'train',
    None,
    lambda path: re.fullmatch(rb'.*epoch_\d+\.pth', path.read_bytes()) is not None,
)
LOCK = OutputKind('lock', 'train', None, lambda path: path.stat().st_size == 0)
SWEEP_CONFIG = OutputKind(
    'sweep-config', 'sweep', 'py', lambda path: path.with_name('output.log').exists()
)
SWEEP_TABLE = OutputKind('sweep-table', 'sweep', None, _is_table)
SWEEP_FIGURE = OutputKind('sweep-figure', 'sweep', None, _is_figure)
SWEEP_RUNS = OutputKind('sweep-runs', 'sweep', 'json')
