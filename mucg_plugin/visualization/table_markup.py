"""Text, Markdown and LaTeX for a table with grouped columns. Markup in a cell is escaped."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from tabulate import tabulate

from mucg_plugin.utils.tables import format_table

_MARKDOWN_SPECIAL = re.compile(r'[\\|*<`\[]|(?<!\w)_')
# The preceding `\\` would consume `[` and `*` as its arguments at the start of a row.
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f'\\{character}' for character in '&%$#_{}'},
        '\\': r'\textbackslash{}',
        '~': r'\textasciitilde{}',
        '^': r'\textasciicircum{}',
        '<': r'\textless{}',
        '>': r'\textgreater{}',
        '|': r'\textbar{}',
        '[': '{[}',
        '*': '{*}',
        '±': r'$\pm$',
    }
)


class Cell(NamedTuple):
    """A cell's text, and the standard deviation that follows it."""

    text: str
    std: str = ''
    is_bold: bool = False


class Column(NamedTuple):
    """A column. Adjacent columns share the leading headings that are equal."""

    headings: tuple[str, ...]  # from the top
    cells: Sequence[Cell]


def format_text(columns: Sequence[Column]) -> str:
    """Format `columns` for a terminal, with each heading on its own line."""
    texts = [
        [f'{cell.text} ± {cell.std}' if cell.std else cell.text for cell in column.cells]
        for column in columns
    ]
    headers = ['\n'.join(column.headings) for column in columns]
    return tabulate(zip(*texts, strict=True), headers, disable_numparse=True)


def format_markdown(columns: Sequence[Column]) -> str:
    """Format `columns` as Markdown, with the headings of a column in one cell."""

    def format_cell(cell: Cell) -> str:
        text = _MARKDOWN_SPECIAL.sub(r'\\\g<0>', cell.text)
        text = f'**{text}**' if cell.is_bold else text
        return f'{text} ± {cell.std}' if cell.std else text

    texts = [
        [format_cell(cell) for cell in (Cell(', '.join(column.headings)), *column.cells)]
        for column in columns
    ]
    return format_table(list(zip(*texts, strict=True)))


def format_latex(columns: Sequence[Column]) -> str:
    """Format `columns` as a booktabs `tabular` environment."""
    depth = max(len(column.headings) for column in columns)
    headings = [('',) * (depth - len(column.headings)) + column.headings for column in columns]
    lines = [
        r'% Requires \usepackage{booktabs}.',
        rf'\begin{{tabular}}{{l{"c" * (len(columns) - 1)}}}',
        r'\toprule',
    ]
    for level in range(depth - 1):
        lines += _format_latex_groups([path[: level + 1] for path in headings])
    lines += [_format_latex_row([Cell(path[-1]) for path in headings]), r'\midrule']
    lines += map(_format_latex_row, zip(*(column.cells for column in columns), strict=True))
    return '\n'.join([*lines, r'\bottomrule', r'\end{tabular}'])


def _format_latex_groups(headings: Sequence[tuple[str, ...]]) -> list[str]:
    """Return a header row that merges equal adjacent `headings`, and the rules below it."""
    cells, rules, end = [], '', 0
    for path, group in itertools.groupby(headings):
        width = len(list(group))
        end += width
        cells.append(rf'\multicolumn{{{width}}}{{c}}{{{path[-1].translate(_LATEX_ESCAPES)}}}')
        rules += rf'\cmidrule(lr){{{end - width + 1}-{end}}}' if path[-1] else ''
    return [' & '.join(cells) + r' \\', rules]


def _format_latex_row(cells: Sequence[Cell]) -> str:
    def format_cell(cell: Cell) -> str:
        text = '--' if cell.text == '-' else cell.text.translate(_LATEX_ESCAPES)
        text = rf'\textbf{{{text}}}' if cell.is_bold else text
        return rf'{text}\,{{\scriptsize$\pm${cell.std}}}' if cell.std else text

    return ' & '.join(map(format_cell, cells)) + r' \\'
