import json

import numpy as np
import pytest
from PIL import Image, ImageColor
from support import (
    assert_cli_error,
    read_csv,
    read_run_results,
    run_cli,
)

from mucg_plugin.visualization import figures
from mucg_plugin.visualization.history import read_history


@pytest.fixture(scope='module')
def feature_arguments(trained_work_dir, dataset_root, tmp_path_factory):
    """Arguments for one-hot identity features of 3 test identities with 3 + 3 images each."""
    path = tmp_path_factory.mktemp('features') / 'features.npz'
    rows = [row for row in read_csv(dataset_root / 'annotations.csv') if row['split'] == 'test']
    _, labels = np.unique([row['identity'] for row in rows], return_inverse=True)
    np.savez(path, paths=[row['path'] for row in rows], features=np.eye(3)[labels])
    return ['mucg_custom', path, '--data-root', dataset_root]


@pytest.fixture
def run_plot(tmp_path, monkeypatch):
    """A function that runs `mucg plot` and returns the axes of the saved figure."""
    rendered_figures, render_figure = [], figures.render_figure

    def record_figure(figure, *arguments):
        rendered_figures.append(figure)
        return render_figure(figure, *arguments)

    def run_plot_command(*arguments):
        run_cli('plot', *arguments, '--out', tmp_path / 'figure.png')
        with Image.open(tmp_path / 'figure.png') as image:
            assert image.format == 'PNG'
        return rendered_figures[-1].axes[0]

    monkeypatch.setattr(figures, 'render_figure', record_figure)
    return run_plot_command


def test_distance_plot_has_two_histograms_and_their_means(run_plot, feature_arguments):
    axes = run_plot('distances', *feature_arguments)
    histograms = [patch.get_data() for patch in axes.patches]
    modes = [histogram.edges[np.argmax(histogram.values)] for histogram in histograms]
    assert modes == pytest.approx([0, 1], abs=0.011)
    assert [line.get_xdata()[0] for line in axes.lines] == [0, 1]


def test_tsne_plot_has_one_group_per_identity_and_modality(run_plot, feature_arguments):
    groups = run_plot('tsne', *feature_arguments).collections
    assert [len(group.get_offsets()) for group in groups] == [3] * 6
    assert len({tuple(group.get_facecolor()[0]) for group in groups}) == 3


def test_cmc_plot_shows_primary_protocol(run_plot, trained_work_dir):
    (line,) = run_plot('cmc', trained_work_dir).lines
    expected = read_run_results(trained_work_dir)['protocols']['ir2vis']['cmc']
    assert line.get_xydata().tolist() == [list(point) for point in enumerate(expected, 1)]


def test_label_plot_shows_accuracy_in_percent(run_plot, trained_work_dir):
    (line,) = run_plot('labels', trained_work_dir).lines
    accuracy = read_history(trained_work_dir)['labels/accuracy']
    assert line.get_xydata().tolist() == [[epoch, 100 * accuracy[epoch]] for epoch in (1, 2)]


def test_match_grid_ranks_correct_matches_first(feature_arguments, tmp_path):
    run_cli('plot', 'matches', *feature_arguments, '--dpi', 260, '--out', tmp_path / 'matches.png')
    pixels = np.asarray(Image.open(tmp_path / 'matches.png'))
    top_border = pixels[16, 260::148]  # one pixel above each match of the first query
    green, red = ImageColor.getrgb('seagreen'), ImageColor.getrgb('crimson')
    assert list(map(tuple, top_border)) == [green] * 3 + [red] * 6


def test_match_grid_fits_requested_size(feature_arguments, tmp_path):
    options = '--size', 3, 10, '--dpi', 100, '--out', tmp_path / 'matches.png'
    run_cli('plot', 'matches', *feature_arguments, *options)
    with Image.open(tmp_path / 'matches.png') as image:
        assert (image.width, round(image.info['dpi'][0])) == (300, 100)


def test_plot_has_requested_size_and_resolution(run_plot, trained_work_dir, tmp_path):
    run_plot('cmc', trained_work_dir, '--size', 3.5, 2, '--dpi', 100)
    with Image.open(tmp_path / 'figure.png') as image:
        assert image.size == (350, 200)


def write_cmc_results(work_dir, protocol, value):
    work_dir.mkdir()
    protocols = {protocol: {'cmc': [value] * 20}}
    results = {'format_version': 1, 'headline': protocol, 'protocols': protocols}
    (work_dir / 'results.json').write_text(json.dumps(results))
    return work_dir


@pytest.mark.parametrize(
    ('protocol', 'expected_names'),
    [('all', ['c', 'Ours']), ('indoor', ['c (Indoor search)', 'Ours (All search)'])],
)
def test_named_curve_averages_its_runs(run_plot, tmp_path, protocol, expected_names):
    runs = [write_cmc_results(tmp_path / str(value), 'all', value) for value in (10, 30)]
    axes = run_plot('cmc', write_cmc_results(tmp_path / 'c', protocol, 5), '--curve', 'Ours', *runs)
    assert [text.get_text() for text in axes.get_legend().get_texts()] == expected_names
    assert [line.get_ydata()[0] for line in axes.lines] == [5, 20]


def test_curve_over_different_protocols_is_an_error(run_plot, tmp_path):
    runs = [write_cmc_results(tmp_path / protocol, protocol, 1) for protocol in ('all', 'indoor')]
    with assert_cli_error("'Ours' averages different protocols"):
        run_plot('cmc', '--curve', 'Ours', *runs)
