"""Recognition of files without a signature."""

import shutil

import numpy as np
import pytest
from PIL import Image
from support import REPOSITORY_ROOT

from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.output_guard import Output, is_replaceable

FORMAT_V1 = REPOSITORY_ROOT / 'tests/fixtures/format_v1'
MATCHES = '\ufeffquery,rank,match,score\r\n' + ''.join(
    f"{query},1,'=a.png,0.5\r\n{query},2,b.png,-1e-06\r\n" for query in ('q.png', 'r.png')
)
MARKDOWN = '|     | runs   | mAP  |\n| --- | ------ | ---- |\n| a   | 1 of 1 | 1.00 |\n'
LATEX = (
    '\\begin{tabular}{lrr}\n\\hline\n & runs & mAP \\\\\n\\hline\n'
    'a & 1 of 1 & 1.00 \\\\\n\\hline\n\\end{tabular}\n'
)


@pytest.mark.parametrize(
    ('name', 'kind', 'expected'),
    [
        ('slim.pth', output_kinds.SLIM_CHECKPOINT, True),
        ('epoch_2.pth', output_kinds.SLIM_CHECKPOINT, False),
        ('features.npz', output_kinds.FEATURES, True),
        ('slim.pth', output_kinds.FEATURES, False),
        ('results.json', output_kinds.TRAIN_RESULTS, True),
        ('results.json', output_kinds.TEST_RESULTS, False),
        ('results.json', output_kinds.FEATURE_SCORES, False),
    ],
)
def test_format_v1_file_is_recognized_only_as_its_kind(name, kind, expected):
    assert is_replaceable(Output(FORMAT_V1 / name, kind)) == expected


def test_unsigned_test_results_are_distinguished_by_their_logs(tmp_path):
    output = Output(shutil.copy(FORMAT_V1 / 'results.json', tmp_path), output_kinds.TEST_RESULTS)
    (log_directory := tmp_path / '20260101_000000/vis_data').mkdir(parents=True)
    (log_directory / 'config.py').touch()
    assert is_replaceable(output)
    (log_directory / 'scalars.json').touch()
    assert not is_replaceable(output)


@pytest.mark.parametrize(
    ('name', 'kind', 'text', 'expected'),
    [
        ('m.csv', output_kinds.MATCHES, MATCHES, True),
        ('m.csv', output_kinds.MATCHES, MATCHES.replace('0.5', '0.5,correct'), False),
        ('m.csv', output_kinds.MATCHES, MATCHES.replace('r.png,2,b.png,-1e-06\r\n', ''), False),
        ('m.csv', output_kinds.MATCHES, MATCHES.replace('\r', ''), False),
        ('s.md', output_kinds.SWEEP_TABLE, MARKDOWN, True),
        ('s.md', output_kinds.SWEEP_TABLE, MARKDOWN + 'My conclusions\n', False),
        ('s.tex', output_kinds.SWEEP_TABLE, LATEX, True),
        ('s.tex', output_kinds.SWEEP_TABLE, LATEX + '\\caption{Mine}\n', False),
    ],
)
def test_table_is_recognized_only_if_unedited(tmp_path, name, kind, text, expected):
    (tmp_path / name).write_bytes(text.encode())
    assert is_replaceable(Output(tmp_path / name, kind)) == expected


def test_unsigned_grid_is_recognized_only_with_white_margins(tmp_path):
    output = Output(tmp_path / 'grid.png', output_kinds.MATCHES_GRID)
    pixels = np.full((164, 178, 3), 255, np.uint8)
    pixels[10:138, 10:74] = 90
    Image.fromarray(pixels).save(output.path)
    assert is_replaceable(output)
    pixels[5, 50] = 0
    Image.fromarray(pixels).save(output.path)
    assert not is_replaceable(output)
