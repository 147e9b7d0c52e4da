import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import TINY_OPTIONS, assert_cli_error, run_cli, run_training

from mucg_plugin.apis.audit import compute_accuracy_interval

HEADER = 'path,pseudo_label,mark\n'
MARKS_CSV = HEADER + ''.join(f'{i}.png,007,{"right" if i < 7 else "wrong"}\n' for i in range(10))


def score_text(directory, text):
    (path := directory / 'audit.csv').write_text(text, 'utf-8')
    return run_cli('audit', path)


@given(st.integers(0, 300), st.integers(1, 300))
def test_interval_equals_scipy_exact_interval(right_count, wrong_count):
    expected = stats.binomtest(right_count, right_count + wrong_count).proportion_ci()
    assert compute_accuracy_interval(right_count, wrong_count, 0) == pytest.approx(expected)


@pytest.mark.parametrize(('sample_size', 'population_size'), [(10, 500), (50, 60), (50, 2000)])
def test_interval_coverage_is_at_least_95_percent(sample_size, population_size):
    """Sums the exact probabilities of all samples, for each possible accuracy."""
    right_counts = np.arange(sample_size + 1)
    lower, upper = np.transpose(
        [compute_accuracy_interval(count, sample_size - count, 0) for count in right_counts]
    )
    totals = np.arange(0, population_size + 1, 1 + population_size // 400)[:, None]
    probabilities = stats.hypergeom.pmf(right_counts, population_size, totals, sample_size)
    accuracies = totals / population_size
    coverage = (probabilities * ((lower <= accuracies) & (accuracies <= upper))).sum(1)
    assert coverage.min() >= 0.95


@pytest.mark.parametrize('accuracy', [0.14, 0.5, 0.9])
@pytest.mark.parametrize('unsure_rates', [(0, 0.6), (0.6, 0)])
def test_interval_coverage_holds_if_unsure_depends_on_correctness(accuracy, unsure_rates):
    right, wrong = np.array([accuracy, 1 - accuracy]) * (1 - np.array(unsure_rates))
    samples = np.random.default_rng(0).multinomial(50, [right, wrong, 1 - right - wrong], 2000)
    lower, upper = np.transpose([compute_accuracy_interval(*counts) for counts in samples])
    assert np.mean((lower <= accuracy) & (accuracy <= upper)) >= 0.95


@pytest.mark.parametrize(
    'text',
    [
        MARKS_CSV,
        '\ufeffMy audit\n\n' + MARKS_CSV.upper().replace(',', ';') + ';;\n',
        MARKS_CSV.replace(',', '\t').replace('\n', '\r\n'),
    ],
)
def test_score_prints_accuracy_and_interval(tmp_path, text):
    assert '70.0%, 95% confidence interval 34.8% to 93.3%' in score_text(tmp_path, text)


def test_unsure_and_unmarked_rows_widen_the_interval(tmp_path):
    output = score_text(tmp_path, MARKS_CSV + 'a.png,007,unsure\nb.png,007\n')
    assert '27.7% to 94.5% (7 right, 3 wrong, 1 unsure, 1 unmarked)' in output  # 7 and 9 of 12


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        (MARKS_CSV + 'a.png,007,maybe\n', "row 12: mark 'maybe'"),
        (MARKS_CSV + '3.png,007,right\n', "row 12: path '3.png' is also"),
        (MARKS_CSV + 'End of audit\n', 'row 12: path or pseudo_label is empty'),
        (HEADER + 'a.png,007,unsure\n', 'no row whose mark is right or wrong'),
        ('path,modality,split,identity\n', 'missing: pseudo_label, mark'),
    ],
)
def test_invalid_marks_file_is_rejected(tmp_path, text, message):
    with assert_cli_error(message):
        score_text(tmp_path, text)


@pytest.mark.parametrize(
    ('line', 'message'),
    [
        ('mucg_custom', 'needs a checkpoint'),
        ('audit.csv --seed 0', 'without options'),
        ('mucg_custom model.pth --out audit.csv', 'must name a .html file'),
        ('mucg_custom model.pth --count 0', 'count must be'),
        ('mucg_custom model.pth --count 20001', 'the limit is 20,000'),
        ('mucg_custom model.pth --seed -1', 'seed must be'),
    ],
)
def test_invalid_arguments_are_rejected(line, message):
    with assert_cli_error(message):
        run_cli('audit', *line.split())


def test_user_page_is_preserved(tmp_path):
    (path := tmp_path / 'audit.html').write_text('user data')
    with assert_cli_error('is not an unmodified output of `mucg audit`'):
        run_cli('audit', 'mucg_custom', 'model.pth', '--out', path)
    assert path.read_text() == 'user data'


def test_audit_of_annotated_images_is_rejected(dataset_root, tmp_path):
    options = '--data-root', dataset_root, '--cfg-options', *TINY_OPTIONS, 'infrared_labels=True'
    checkpoint = run_training(dataset_root, tmp_path / 'run', options[-1]) / 'epoch_2.pth'
    with assert_cli_error('has no pseudo-label'):
        run_cli('audit', 'mucg_custom', checkpoint, '--out', tmp_path / 'audit.html', *options)
