"""The commands that write and read a gallery file."""

import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from support import assert_cli_error, edit_annotations, read_csv, run_cli, save_csv

from mucg_plugin import VIReIDInferencer
from mucg_plugin.gallery.storage import GalleryFile

INDEX = ('--modality', 'visible', '--out', 'site.gallery')


@pytest.fixture
def checkpoint(trained_work_dir, dataset_root, tmp_path, monkeypatch):
    """Also fills the working directory with <modality>/<identity>/ of the three test identities."""
    monkeypatch.chdir(tmp_path)
    for path in dataset_root.glob('figures/00[567]_*.png'):
        identity, modality, name = path.name.split('_')
        Path(modality, identity).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, Path(modality, identity, name))
    return trained_work_dir / 'epoch_2.pth'


@pytest.fixture
def gallery_file(checkpoint):
    run_cli('index', checkpoint, 'visible', *INDEX)
    return GalleryFile('site.gallery')


def search_rows(checkpoint, queries, gallery, *options):
    run_cli('search', checkpoint, queries, gallery, *options)
    return read_csv(Path('matches.csv'))


def write_pairs(**first_row):
    rows = [
        {'visible': str(path).replace('infrared', 'visible'), 'infrared': path, 'identity': name}
        for path in sorted(Path('infrared').glob('*/*'))
        for name in [path.parent.name]
    ]
    save_csv(Path('pairs.csv'), [rows[0] | first_row, *rows[1:]])
    return 'pairs.csv'


def test_stored_gallery_gives_the_directory_results_without_its_images(checkpoint, gallery_file):
    expected = search_rows(checkpoint, 'infrared', 'visible')
    shutil.rmtree('visible')
    actual = search_rows(checkpoint, 'infrared', 'site.gallery')
    assert all(Path(row['match']).parent.name == row['identity'] for row in actual)
    assert {
        (row['query'], Path(row['match'])): float(row['score']) for row in actual
    } == pytest.approx(
        {(row['query'], Path(row['match']).absolute()): float(row['score']) for row in expected},
        abs=3e-4,
    )


def test_repeated_index_adds_only_changed_files(checkpoint, gallery_file):
    shutil.copy('visible/005/0.png', 'visible/006/0.png')
    assert 'Indexed 1 images, and skipped 8' in run_cli('index', checkpoint, 'visible', *INDEX)


def test_new_identity_replaces_the_entry_and_can_be_removed(checkpoint, gallery_file):
    run_cli('index', checkpoint, 'visible/005/0.png', *INDEX, '--identity', 'Anna')
    assert 'Removed 4 images' in run_cli('remove-identity', 'site.gallery', 'Anna', '006')
    identities = [entry.identity for entry in gallery_file.read_gallery().entries]
    assert identities == ['005'] * 2 + ['007'] * 3


def test_gallery_accepts_the_slim_export_and_no_other_weights(checkpoint, gallery_file):
    run_cli('export', checkpoint, '.')
    assert len(VIReIDInferencer('slim.pth').load_gallery('site.gallery').entries) == 9
    with assert_cli_error('indexed with another model'):
        run_cli('search', checkpoint.with_name('epoch_1.pth'), 'infrared', 'site.gallery')


def test_index_preserves_another_file(checkpoint):
    Path('site.gallery').write_text('user data')
    with assert_cli_error('exists and is not a gallery'):
        run_cli('index', checkpoint, 'visible', *INDEX)
    assert Path('site.gallery').read_text() == 'user data'


def test_tracklet_has_the_mean_score_of_its_images(checkpoint, gallery_file):
    rows = search_rows(checkpoint, 'infrared', 'site.gallery', '--tracklets', '--by-identity')
    inferencer = VIReIDInferencer(checkpoint)
    scores = inferencer('infrared', 'infrared') @ inferencer('visible', 'visible').T
    expected = scores.view(3, 3, 3, 3).mean(1).amax(2).numpy()
    actual = {(row['query'], row['identity']): float(row['score']) for row in rows}
    assert len(rows) == 9
    assert actual == pytest.approx(
        {(f'infrared/00{5 + q}', f'00{5 + g}'): expected[q, g] for q in range(3) for g in range(3)},
        abs=3e-4,
    )


def test_boxes_are_indexed_and_searched_by_track(checkpoint):
    Path('gate/img1').mkdir(parents=True)
    frame = Image.new('RGB', (100, 80))
    frame.paste(Image.open('visible/005/0.png'), (10, 5))
    frame.save('gate/img1/000001.png')
    Path('boxes.txt').write_text('1,4,11,6,32,64,1\n1,9,50,1,30,60,1\n')
    run_cli('index', checkpoint, 'gate/img1', *INDEX, '--boxes', 'boxes.txt')
    options = '--query-modality', 'visible', '--top', 1
    (row,) = search_rows(checkpoint, 'visible/005/0.png', 'site.gallery', *options)
    assert row['match'].endswith('000001.png#xywh=10,5,32,64')
    assert float(row['score']) == pytest.approx(1, abs=1e-5)
    options += '--boxes', 'boxes.txt', '--tracklets'
    rows = search_rows(checkpoint, 'gate/img1', 'site.gallery', *options)
    assert [(row['query'], row['identity']) for row in rows] == [('gate/4',) * 2, ('gate/9',) * 2]


def test_calibrated_search_accepts_the_requested_fraction_of_absent_queries(
    checkpoint, dataset_root
):
    run_cli('index', checkpoint, dataset_root / 'figures/000_visible_0.png', *INDEX)
    run_cli('calibrate', checkpoint, 'site.gallery', '--pairs', write_pairs(), '--far', 0.3)
    rows = search_rows(checkpoint, 'infrared', 'site.gallery', '--top', 1)
    assert (len(rows), sum(row['match'] == 'no match' for row in rows)) == (9, 6)


def test_validation_split_calibrates_each_query_without_its_identity(
    checkpoint, gallery_file, mutable_dataset_root
):
    edit_annotations(
        mutable_dataset_root, lambda row: row.update(split=row['split'].replace('test', 'val'))
    )
    options = '--data-root', mutable_dataset_root, '--far', 0.2, '--tracklet-size', 3
    output = run_cli('calibrate', checkpoint, 'site.gallery', *options)
    inferencer = VIReIDInferencer(checkpoint)
    scores = inferencer('infrared', 'infrared') @ inferencer('visible', 'visible').T
    scores -= 2 * torch.block_diag(*torch.ones(3, 3, 3))
    impostor, tracklet_impostor = scores.amax(1), scores.view(3, 3, 9).mean(1).max()
    _, calibration = gallery_file.read_summary()
    assert calibration.threshold == pytest.approx(float(impostor.topk(2).values[1]), abs=3e-4)
    assert calibration.tracklet_threshold == pytest.approx(float(tracklet_impostor), abs=3e-4)
    assert f'{calibration.threshold:.4f}' in output


def test_calibration_rejects_missing_validation_split(checkpoint, gallery_file, dataset_root):
    with assert_cli_error('no val split'):
        run_cli('calibrate', checkpoint, 'site.gallery', '--data-root', dataset_root)


@pytest.mark.parametrize(
    ('first_row', 'message'),
    [
        ({'identity': ''}, 'row 2: one of visible, infrared, identity is empty'),
        ({'infrared': 'none.png'}, 'row 2: none.png: the file is missing'),
        ({'infrared': 'trained.png'}, 'row 2: trained.png: the model was trained on'),
        ({'infrared': 'infrared/006/0.png'}, "has identities '005' and '006'"),
        ({}, 'at least 99 labeled query images, not 9'),
    ],
)
def test_calibration_rejects_invalid_pairs(
    checkpoint, gallery_file, dataset_root, first_row, message
):
    shutil.copy(dataset_root / 'figures/000_infrared_0.png', 'trained.png')
    with assert_cli_error(message):
        run_cli('calibrate', checkpoint, 'site.gallery', '--pairs', write_pairs(**first_row))
    assert gallery_file.read_summary() == (9, None)
