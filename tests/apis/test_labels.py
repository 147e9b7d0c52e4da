import pytest
from support import (
    TINY_OPTIONS,
    assert_cli_error,
    load_last_checkpoint,
    read_csv,
    read_run_results,
    run_cli,
    run_training,
    save_csv,
)


def run_label_command(command, work_dir, root, output_path, *flags):
    arguments = ['--out', output_path, *flags, '--data-root', root, '--cfg-options', *TINY_OPTIONS]
    run_cli(command, 'mucg_custom', work_dir / 'epoch_2.pth', *arguments)
    return read_csv(output_path)


@pytest.fixture(scope='module')
def suggestions_path(markup_run, tmp_path_factory):
    path = tmp_path_factory.mktemp('suggestions') / 'suggestions.csv'
    run_label_command('suggest', *markup_run, path, '--share', 0.2)
    return path


def test_suggest_selects_requested_fraction(suggestions_path):
    assert [row['identity'] for row in read_csv(suggestions_path)] == [''] * 3  # of 15 images


def test_suggestions_page_escapes_identities(suggestions_path):
    page = suggestions_path.with_suffix('.html').read_text()
    assert 'alert(1)' in page
    assert '<script>alert(1)' not in page


def test_suggest_rejects_more_images_than_the_limit(markup_run, tmp_path, monkeypatch):
    monkeypatch.setattr('mucg_plugin.apis.labels.MAX_PAGE_IMAGES', 14)
    with assert_cli_error('--share 1.0.*15, and the limit is 14'):
        run_label_command('suggest', *markup_run, tmp_path / 'answers.csv', '--share', 1)


def test_export_labels_accepts_a_run_with_ema(dataset_root, tmp_path):
    option = 'default_hooks.ema.type=EMAHook'
    work_dir = run_training(dataset_root, tmp_path / 'run', option)
    flags = '--cfg-options', option
    rows = run_label_command('export-labels', work_dir, dataset_root, tmp_path / 'l.csv', *flags)
    assert len(rows) == 15


def test_suggestions_csv_contains_no_formula(suggestions_path, markup_identity):
    cells = [row['model-labelled guesses'] for row in read_csv(suggestions_path)]
    assert [markup_identity in cell and not cell.startswith('=') for cell in cells] == [True] * 3


def test_exported_labels_are_accepted_as_infrared_labels(markup_run, tmp_path):
    _, root = markup_run
    rows = run_label_command('export-labels', *markup_run, path := tmp_path / 'labels.csv')
    assert {row['source'] for row in rows} == {'model-labelled'}
    work_dir = run_training(root, tmp_path / 'run', f'infrared_labels={path}')
    assert read_run_results(work_dir)['infrared_labels_used'] == 15


def test_annotated_suggestions_stay_fixed_in_training(suggestions_path, dataset_root, tmp_path):
    rows = read_csv(suggestions_path)
    rows[0]['identity'], rows[1]['identity'] = '004', 'Stranger'
    save_csv(path := tmp_path / 'annotations.csv', rows)
    work_dir = run_training(dataset_root, tmp_path / 'run', f'infrared_labels={path}')
    assert read_run_results(work_dir)['infrared_labels_used'] == 2
    state = load_last_checkpoint(work_dir)['mucg']['pseudo_labels'][0]
    image_paths = sorted(dataset_root.glob('*/00[0-4]_infrared*'))
    indices = [image_paths.index(dataset_root / row['path']) for row in rows[:2]]
    assert state['labels'][indices].tolist() == [4, -1]
    assert state['confidence'][indices].tolist() == [1, 0]


def test_annotation_without_leading_zeros_is_rejected(suggestions_path, dataset_root, tmp_path):
    rows = read_csv(suggestions_path)
    rows[0]['identity'] = '4'
    save_csv(path := tmp_path / 'annotations.csv', rows)
    with assert_cli_error('row 2.*leading zeros'):
        run_training(dataset_root, tmp_path / 'run', f'infrared_labels={path}')
