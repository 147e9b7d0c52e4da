import numpy as np
import pytest
from support import assert_cli_error, edit_annotations, read_csv, run_cli

from mucg_plugin.apis.data import score_features
from mucg_plugin.datasets import CustomVIReID

CAMERA_NAMES = {'visible': ['Gate', '0', '07'], 'infrared': ['gate ', '7', 'roof']}
CAMERAS = {'visible': ['gate', 0, 7], 'infrared': ['gate', 7, 'roof']}


def get_camera(row, cameras):
    return cameras[row['modality']][int(row['path'][-5])]


@pytest.fixture
def camera_root(mutable_dataset_root):
    edit_annotations(
        mutable_dataset_root, lambda row: row.update(Camera=get_camera(row, CAMERA_NAMES))
    )
    return mutable_dataset_root


def compute_reference_map(rows, features, camera_filter):
    average_precisions = []
    for query, feature in zip(rows, features, strict=True):
        if query['modality'] == 'infrared':
            ranked = [rows[index] for index in np.argsort(-features @ feature)]
            key = query['identity'], get_camera(query, CAMERAS)
            is_match = [
                row['identity'] == query['identity']
                for row in ranked
                if row['modality'] == 'visible'
                and not (camera_filter and (row['identity'], get_camera(row, CAMERAS)) == key)
            ]
            ranks = np.flatnonzero(is_match) + 1
            average_precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    return 100 * np.mean(average_precisions)


@pytest.mark.parametrize('camera_filter', [False, True])
def test_scores_equal_a_reference_implementation(camera_root, tmp_path, capsys, camera_filter):
    rows = [row for row in read_csv(camera_root / 'annotations.csv') if row['split'] == 'test']
    features = np.random.default_rng(0).normal(size=(len(rows), 8)).astype(np.float32)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    np.savez(path := tmp_path / 'f.npz', paths=[row['path'] for row in rows], features=features)
    results = score_features(
        'mucg_custom', str(path), str(camera_root), cfg_options={'camera_filter': camera_filter}
    )
    expected = compute_reference_map(rows, features, camera_filter)
    assert results['metrics']['ir2vis/mAP'] == pytest.approx(expected)
    assert ('Camera filter' in capsys.readouterr().out) == camera_filter


def test_filter_applies_to_the_val_split(camera_root):
    dataset = CustomVIReID(camera_root, 'val', val_fraction=0.4, camera_filter=True)
    assert all(protocol.ignore for protocol in dataset.metainfo['protocols'])


def test_infrared_labels_file_does_not_change_cameras(camera_root, tmp_path):
    (path := tmp_path / 'answers.csv').write_text(
        'path,modality,split,identity\nfigures/000_infrared_1.png,infrared,train,000\n'
    )
    actual = CustomVIReID(camera_root, infrared_labels=path).camera_indices
    assert actual == CustomVIReID(camera_root).camera_indices


@pytest.mark.parametrize('cell', ['', '#N/A'])
def test_filter_rejects_a_missing_camera(camera_root, cell):
    edit_annotations(
        camera_root, lambda row: '007_visible_1' not in row['path'] or row.update(Camera=cell)
    )
    with assert_cli_error(r'007_visible_1\.png: camera_filter=True needs the camera'):
        options = '--data-root', camera_root, '--cfg-options', 'camera_filter=True'
        run_cli('check-data', 'mucg_custom', *options)
