import math

import pytest

from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.visualization import figures


def test_curve_is_mean_of_common_epochs_with_standard_deviation_band():
    runs = [{1: 0.1, 2: 0.5, 3: 0.9}, {1: 0.2, 2: 0.5}, {1: 0.3, 2: 0.5}]
    (axes,) = figures.build_accuracy_figure({'a': runs}).axes
    assert axes.lines[0].get_xydata().round(6).tolist() == [[1, 20], [2, 50]]
    vertices = axes.collections[0].get_paths()[0].vertices.round(6)
    assert set(map(tuple, vertices)) == {(1, 10), (1, 30), (2, 50)}


def test_cmc_axis_starts_at_rank_1():
    (axes,) = figures.build_cmc_figure({'a': [range(20)]}).axes
    assert axes.get_xticks().tolist() == [1, 5, 10, 15, 20]


@pytest.mark.parametrize('name', [r'$\unknown$', '_a'])
def test_curve_name_is_literal_text(name):
    figure = figures.build_cmc_figure({name: [range(20)]}, name)
    assert figures.render_figure(figure, 'svg').count(f'<!-- {name} -->'.encode()) == 2


def test_pdf_embeds_truetype_and_no_type_3_font():
    content = figures.render_figure(figures.build_cmc_figure({'a': [range(20)]}), 'pdf')
    assert b'/FontFile2' in content
    assert b'/Type3' not in content


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'size': (600, 400)}, '--size must be 1.5 to 50 inches, not 600 400'),
        ({'size': (3, math.nan)}, '--size must be'),
        ({'dpi': 0}, '--dpi must be'),
        ({'size': (50, 50)}, '--dpi must be 30 to 141 at this size, not 300'),
    ],
)
def test_option_out_of_range_is_an_error(options, message):
    with pytest.raises(MUCGError, match=message):
        figures.FigureOptions(**options)
