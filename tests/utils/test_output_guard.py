from pathlib import Path

import pytest

from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.output_guard import Output, check_outputs, write_output
from mucg_plugin.utils.output_kinds import REPORT, SUGGESTIONS_PAGE


@pytest.fixture
def page_path(tmp_path):
    """An earlier report. The test fails if its bytes change."""
    write_output(Output(path := tmp_path / 'page.html', REPORT), '<p>first</p>')
    expected = path.read_bytes()
    yield path
    assert path.read_bytes() == expected


@pytest.mark.parametrize('create_link', [Path.symlink_to, Path.hardlink_to])
def test_link_to_input_is_rejected(page_path, create_link):
    create_link(link := page_path.with_name('link.html'), page_path)
    with pytest.raises(MUCGError, match='would overwrite the input'):
        check_outputs([Output(link, REPORT)], [page_path])


@pytest.mark.parametrize('spelling', ['./page.html', 'missing/../page.html'])
def test_relative_spelling_of_input_is_rejected(page_path, monkeypatch, spelling):
    monkeypatch.chdir(page_path.parent)
    with pytest.raises(MUCGError, match='would overwrite the input'):
        check_outputs([Output(spelling, REPORT)], [page_path])


def test_output_of_another_command_is_not_replaced(page_path):
    with pytest.raises(MUCGError, match='not an unmodified output of `mucg suggest`'):
        write_output(Output(page_path, SUGGESTIONS_PAGE), '<p>second</p>')


def test_output_below_a_file_is_rejected(page_path):
    with pytest.raises(MUCGError, match=r'page\.html is not a directory'):
        check_outputs([Output(page_path / 'a/report.html', REPORT)])


def test_outputs_with_equal_paths_are_rejected(page_path):
    with pytest.raises(MUCGError, match='Two outputs'):
        check_outputs([Output(page_path, REPORT)] * 2)


def test_earlier_output_is_replaced(tmp_path):
    for text in ('first', 'second'):
        write_output(Output(tmp_path / 'page.html', REPORT), text)
    assert (tmp_path / 'page.html').read_text().startswith('second')


def test_directory_and_dangling_link_are_rejected(tmp_path):
    (link := tmp_path / 'link').symlink_to(tmp_path / 'missing')
    for path in (tmp_path, link):
        with pytest.raises(MUCGError, match='exists and is not'):
            write_output(Output(path, REPORT), 'text')
    assert link.is_symlink()
