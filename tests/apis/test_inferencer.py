import numpy as np
import pytest
import torch
from PIL import Image

from mucg_plugin import MUCGError, VIReIDInferencer
from mucg_plugin.gallery.gallery import Calibration

IMAGE = np.zeros((8, 4, 3), np.uint8)


@pytest.fixture(scope='module')
def inferencer(trained_work_dir):
    return VIReIDInferencer(trained_work_dir / 'epoch_2.pth')


def test_unknown_modality_is_rejected(inferencer):
    with pytest.raises(MUCGError, match=r'modality.*thermal'):
        inferencer(IMAGE, 'thermal')


def test_search_requires_a_gallery(inferencer):
    with pytest.raises(MUCGError, match='gallery is empty'):
        inferencer.search(IMAGE, 'infrared')


def test_pillow_image_and_tensor_give_the_features_of_the_file(inferencer, dataset_root):
    path = dataset_root / 'figures/005_visible_0.png'
    image = Image.open(path)
    tensor = torch.tensor(np.asarray(image)).permute(2, 0, 1) / 255
    expected = inferencer(path, 'visible')
    assert inferencer(image, 'visible').equal(expected)
    assert inferencer(tensor, 'visible').equal(expected)


@pytest.fixture
def indexed_inferencer(inferencer, dataset_root):
    inferencer.index(sorted(dataset_root.glob('figures/*_visible_0.png')), 'visible')
    yield inferencer
    inferencer.gallery = None


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
def test_boxes_give_the_features_of_their_crops(inferencer, tmp_path, dtype):
    frame = np.random.default_rng(0).integers(0, 50, (60, 80)) + np.arange(80) * 2
    Image.fromarray(frame := frame.astype(dtype)).save(path := tmp_path / 'frame.png')
    boxes = torch.tensor([[10.2, 4.8, 30, 45, 0.9], [60, -7, 95, 40, 0.8]])
    expected = inferencer([frame[5:45, 10:30], frame[:40, 60:]], 'infrared')
    for source in (frame, path, Image.open(path)):
        assert inferencer(source, 'infrared', boxes=boxes).equal(expected)


def test_frame_without_boxes_has_no_queries(indexed_inferencer):
    assert indexed_inferencer.search(IMAGE, 'infrared', boxes=np.empty((0, 4)), tracklets=[]) == []


@pytest.mark.parametrize(
    'boxes',
    [[[3, 3, 2, 6]], [0, 0, 3, 6], [[0.1, 0.1, 0.5, 0.9]], [[0, 0, np.nan, 4]], [[9, 0, 12, 4]]],
)
def test_invalid_boxes_are_rejected(inferencer, boxes):
    with pytest.raises(MUCGError, match=r'boxes must have|covers no pixel'):
        inferencer(IMAGE, 'visible', boxes=boxes)


@pytest.mark.parametrize('convert', [lambda f: f, lambda f: 3 * f[0].double().numpy(), list])
def test_features_give_the_matches_of_their_image(indexed_inferencer, convert):
    (expected,) = indexed_inferencer.search(IMAGE, 'infrared')
    (actual,) = indexed_inferencer.search(
        convert(indexed_inferencer(IMAGE, 'infrared')), 'infrared'
    )
    assert actual == [{**m, 'score': pytest.approx(m['score'], abs=1e-5)} for m in expected]


def test_feature_of_another_length_is_rejected(indexed_inferencer):
    with pytest.raises(MUCGError, match=r'feature must have the shape .* not \(7,\)'):
        indexed_inferencer.search(np.ones(7), 'infrared')


def test_tracklet_search_and_comparison_give_the_mean_cosine(indexed_inferencer, dataset_root):
    images = sorted(dataset_root.glob('figures/005_infrared_*.png'))
    (match,) = indexed_inferencer.search_tracklet(images, 'infrared', top=1)
    reference = indexed_inferencer(match['source'], 'visible')
    expected = float(
        torch.cosine_similarity(indexed_inferencer(images, 'infrared'), reference).mean()
    )
    assert match['score'] == pytest.approx(expected, abs=1e-5)
    actual = indexed_inferencer.compare(images, 'infrared', match['source'], 'visible')
    assert actual == pytest.approx(expected, abs=1e-5)


def test_threshold_is_not_applied_to_the_modality_of_the_gallery(indexed_inferencer):
    indexed_inferencer.gallery.calibration = Calibration(1, 0.01, (0, 0.1))
    with pytest.raises(MUCGError, match='its own modality'):
        indexed_inferencer.search(IMAGE, 'visible')
    assert len(indexed_inferencer.search(IMAGE, 'visible', threshold=-1)[0]) == 8


def test_additions_after_calibration_give_a_warning(indexed_inferencer):
    indexed_inferencer.gallery.calibration = Calibration(1, 0.01, (0, 0.1), added_count=3)
    with pytest.warns(UserWarning, match='3 images were added'):
        assert indexed_inferencer.search(IMAGE, 'infrared') == [[]]


def test_tracklet_threshold_applies_from_its_size(indexed_inferencer):
    indexed_inferencer.gallery.calibration = Calibration(
        1, 0.01, (0, 0.1), tracklet_size=3, tracklet_threshold=-1
    )
    results = indexed_inferencer.search(
        [IMAGE] * 5, 'infrared', 1, tracklets=torch.tensor([7, 2, 7, 2, 2])
    )
    assert [len(matches) for matches in results] == [0, 1]


def test_large_gallery_in_memory_gives_the_exact_scores(indexed_inferencer, monkeypatch):
    (matches,) = indexed_inferencer.search(IMAGE, 'infrared')
    expected = {match['source']: match['score'] for match in matches}
    monkeypatch.setattr('mucg_plugin.apis.inferencer.MAX_EXHAUSTIVE_SIZE', 0)
    monkeypatch.setattr('mucg_plugin.apis.inferencer._CHUNK_SIZE', 3)
    indexed_inferencer.index(list(expected), 'visible')
    (matches,) = indexed_inferencer.search(IMAGE, 'infrared')
    assert {m['source']: m['score'] for m in matches} == pytest.approx(expected, abs=3e-4)


def test_failed_extension_is_resumed(inferencer, dataset_root, tmp_path, monkeypatch):
    monkeypatch.setattr('mucg_plugin.apis.inferencer._CHUNK_SIZE', 3)
    images = sorted(dataset_root.glob('figures/*_visible_0.png'))
    (corrupt_image := tmp_path / 'corrupt.png').write_text('no pixels')
    with pytest.raises(MUCGError, match=r'corrupt\.png'):
        inferencer.extend_gallery(tmp_path / 'site.gallery', [*images, corrupt_image], 'visible')
    assert inferencer.extend_gallery(tmp_path / 'site.gallery', images, 'visible') == 2
