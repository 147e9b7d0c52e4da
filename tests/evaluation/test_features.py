import json
import unicodedata

import numpy as np
import pytest
from support import assert_cli_error, read_run_results, run_cli, run_evaluation

from mucg_plugin.evaluation.features import load_features_by_path


@pytest.fixture
def saved_arrays(trained_work_dir, dataset_root, tmp_path):
    run_evaluation(
        trained_work_dir / 'epoch_2.pth',
        dataset_root,
        tmp_path / 'test',
        '--features',
        tmp_path / 'f.npz',
    )
    return dict(np.load(tmp_path / 'f.npz'))


def score_arrays(root, directory, *flags, **arrays):
    np.savez(directory / 'other.npz', **arrays)
    run_cli(
        'score-features',
        'mucg_custom',
        directory / 'other.npz',
        '--data-root',
        root,
        '--out',
        directory / 'o.json',
        *flags,
    )
    return json.loads((directory / 'o.json').read_text())


def test_scores_are_invariant_to_order_scale_and_path_separator(
    saved_arrays, trained_work_dir, dataset_root, tmp_path
):
    paths = [f'.\\{path}'.replace('/', '\\') for path in saved_arrays['paths']][::-1]
    features = np.vstack(
        [7 * saved_arrays['features'][::-1], saved_arrays['features'][:1] * np.nan]
    )
    results = score_arrays(dataset_root, tmp_path, paths=[*paths, 'extra.png'], features=features)
    assert results['metrics'] == pytest.approx(read_run_results(trained_work_dir)['metrics'])
    assert results['protocols'].keys() == {'ir2vis', 'vis2ir'}


def test_test_time_options_are_disabled_by_default(trained_work_dir):
    assert read_run_results(trained_work_dir)['test_time_extras'] == []


def test_test_time_options_are_recorded_in_results_and_feature_file(
    trained_work_dir, dataset_root, tmp_path
):
    flags = '--flip', '--rerank', '--features', tmp_path / 'f.npz'
    results = run_evaluation(
        trained_work_dir / 'epoch_2.pth', dataset_root, tmp_path / 'test', *flags
    )
    assert results['test_time_extras'] == ['flip', 're-ranking']
    assert results['metrics'] != read_run_results(trained_work_dir)['metrics']
    rescored = score_arrays(dataset_root, tmp_path, '--rerank', **np.load(tmp_path / 'f.npz'))
    assert (rescored['test_time_extras'], rescored['metrics']) == (
        ['flip', 're-ranking'],
        results['metrics'],
    )


@pytest.mark.parametrize(
    ('build_arrays', 'message'),
    [
        (lambda p, f: {'paths': p[1:], 'features': f[1:]}, 'missing 1 of the 18'),
        (lambda p, f: {'paths': p, 'features': f[1:]}, 'one feature vector per path'),
        (lambda p, f: {'paths': p, 'features': f * np.nan}, 'not finite'),
        (lambda p, f: {'paths': p.astype(object), 'features': f}, 'Cannot read'),
        (lambda p, f: {'paths': p}, 'Cannot read'),
        (lambda p, f: {'paths': [*p, p[0]], 'features': [*f, f[1]]}, 'two different features'),
        (lambda p, f: {'paths': p, 'features': f, 'format_version': 2}, 'format version 2'),
    ],
)
def test_invalid_feature_file_is_an_error(
    saved_arrays, dataset_root, tmp_path, build_arrays, message
):
    with assert_cli_error(message):
        score_arrays(
            dataset_root, tmp_path, **build_arrays(saved_arrays['paths'], saved_arrays['features'])
        )
    assert not (tmp_path / 'o.json').exists()


@pytest.mark.parametrize(('stored_form', 'requested_form'), [('NFC', 'NFD'), ('NFD', 'NFC')])
def test_paths_match_across_unicode_normal_forms(tmp_path, stored_form, requested_form):
    paths = ['a.png', unicodedata.normalize(stored_form, 'José/1.png')]
    np.savez(tmp_path / 'features.npz', paths=paths, features=[[1.0], [2.0]])
    requested = [unicodedata.normalize(requested_form, 'José/1.png'), 'a.png']
    assert load_features_by_path(tmp_path / 'features.npz', requested)[0].tolist() == [[2], [1]]
