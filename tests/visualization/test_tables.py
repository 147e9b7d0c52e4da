import shutil
import subprocess

import pytest
from support import read_csv

from mucg_plugin.visualization.tables import ExperimentSummary, write_tables


def make_summary(label, *map_values, options=(), infrared_labels=0, failures=(), **metrics):
    results = [
        {
            'headline': 'all',
            'metrics': {'all/mAP': value, **metrics},
            'test_time_extras': options,
            'infrared_labels_used': infrared_labels,
        }
        for value in map_values
    ]
    return ExperimentSummary(label, {}, {}, results, list(failures))


def write_markdown_rows(tmp_path, *summaries):
    write_tables(summaries, tmp_path / 'table')
    header, _, *rows = (tmp_path / 'table.md').read_text().splitlines()
    return [[cell.strip() for cell in row.split('|')[1:-1]] for row in (header, *rows)]


def write_latex(tmp_path, *summaries):
    write_tables(summaries, tmp_path / 'table')
    return (tmp_path / 'table.tex').read_text()


def test_csv_escapes_formula_prefix(tmp_path):
    write_tables([make_summary('=a', 1, options=['flip'])], tmp_path / 'table')
    assert read_csv(tmp_path / 'table.csv')[0]['experiment'] == "'=a (with flip)"


def test_display_name_replaces_label_except_in_csv(tmp_path):
    rows = write_markdown_rows(tmp_path, make_summary('a', 1)._replace(display_name='Ours'))
    assert (rows[1][0], read_csv(tmp_path / 'table.csv')[0]['experiment']) == ('Ours', 'a')


@pytest.mark.parametrize(
    ('suffix', 'label', 'expected'),
    [
        ('md', r'=a|b_\input{x}%<i>', r'=a\|b_\\input{x}%\<i>'),
        ('tex', r'=a|b_\input{x}%', r'=a\textbar{}b\_\textbackslash{}input\{x\}\%'),
        ('tex', '[a]', '{[}a]'),
        ('tex', '*a', '{*}a'),
    ],
)
def test_label_is_escaped(tmp_path, suffix, label, expected):
    write_tables([make_summary(label, 1)], tmp_path / 'table')
    assert expected in (tmp_path / f'table.{suffix}').read_text()


def test_latex_table_has_booktabs_rules_and_grouped_headings(tmp_path):
    summaries = make_summary('a', 1, 3, **{'all/rank1': 9}), make_summary('b', 4)
    assert write_latex(tmp_path, *summaries).splitlines()[1:-1] == [
        r'\begin{tabular}{lcc}',
        r'\toprule',
        r'\multicolumn{1}{c}{} & \multicolumn{2}{c}{All search} \\',
        r'\cmidrule(lr){2-3}',
        r'Method & mAP & Rank-1 \\',
        r'\midrule',
        r'a & 2.00\,{\scriptsize$\pm$1.41} & 9.00\,{\scriptsize$\pm$0.00} \\',
        r'b & \textbf{4.00} & -- \\',
        r'\bottomrule',
        r'\end{tabular}',
    ]


def test_latex_table_shows_run_counts_after_failure(tmp_path):
    assert '1 of 2' in write_latex(tmp_path, make_summary('a', 1, failures=['seed=1']))


@pytest.mark.parametrize(
    ('summaries', 'expected'),
    [
        ([make_summary('a', 9), make_summary('b', 10)], ['9.00', '**10.00**']),
        ([make_summary('a', 1.001), make_summary('b', 1.002)], ['**1.00**', '**1.00**']),
        ([make_summary('a', 1), make_summary('b', 2, options=['re-ranking'])], ['1.00', '2.00']),
        (
            [make_summary('a', 1), make_summary('b', 2), make_summary('c', 3, infrared_labels=5)],
            ['1.00', '**2.00**', '3.00'],
        ),
        (
            [make_summary('a', 1, options=['flip']), make_summary('b', 2, options=['flip'])],
            ['1.00', '**2.00**'],
        ),
    ],
)
def test_best_comparable_mean_is_bold(tmp_path, summaries, expected):
    assert [row[2] for row in write_markdown_rows(tmp_path, *summaries)[1:]] == expected


def test_reranked_scores_have_their_own_columns(tmp_path):
    metrics = {'all/mAP (cross-modality re-ranking)': 3, 'all/mAP (re-ranking)': 2}
    header, row = write_markdown_rows(tmp_path, make_summary('a', 1, **metrics))
    assert list(zip(header, row, strict=True))[2:] == [
        ('All search, No re-ranking, mAP', '1.00'),
        ('All search, k-reciprocal, mAP', '2.00'),
        ('All search, Cross-modality, mAP', '3.00'),
    ]


@pytest.mark.skipif(not shutil.which('pdflatex'), reason='needs pdflatex with booktabs')
def test_latex_table_compiles_with_special_characters(tmp_path):
    labels = [r'[a] \stop & 5% $x_1^2$ #{~} <|> ±', '*b']
    write_latex(tmp_path, *(make_summary(x, 1, 2, **{'a_b/mAP': 1}) for x in labels))
    (tmp_path / 'paper.tex').write_text(
        r'\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}'
    )
    command = ['pdflatex', '-halt-on-error', '-interaction=nonstopmode', 'paper.tex']
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert 'Output written on paper.pdf (1 page' in process.stdout
