import re

import pytest
from support import (
    read_run_results,
    run_cli,
)


@pytest.fixture(scope='module')
def report(markup_run, tmp_path_factory):
    work_dir, _ = markup_run
    path = tmp_path_factory.mktemp('report') / 'report.html'
    run_cli('report', work_dir, '--out', path)
    return path.read_text()


def test_report_escapes_identities(report):
    assert '<script' not in report
    assert '&lt;script&gt;alert(1)' in report


def test_report_embeds_all_resources(report):
    assert set(re.findall(r'(?:src|href)="(.{5})', report)) == {'data:'}


def test_report_contains_map(report, markup_run):
    work_dir, _ = markup_run
    assert f'<td>{read_run_results(work_dir)["metrics"]["ir2vis/mAP"]:.2f}</td>' in report


def test_report_has_every_section(report):
    assert re.findall('<h2>(.*)</h2>', report) == [
        'Results',
        'Losses',
        'Pseudo-label statistics',
        'Pseudo-identities',
        'Lowest-confidence images',
    ]
