import pytest

from mucg_plugin import MUCGError
from mucg_plugin.apis.config import build_dataset, load_config, parse_options
from mucg_plugin.datasets import CustomVIReID

# split, modality, identity, camera
IMAGES = [
    (split, modality, identity, camera)
    for split, identities in (('train', (2, 7)), ('val', (10,)), ('test', (11,)))
    for identity in identities
    for modality, camera in (('visible', 1), ('visible', 2), ('infrared', 3))
]
EXPECTED = sorted((split, m == 'infrared', f'{i:04d}', camera) for split, m, i, camera in IMAGES)
MARKET_TEMPLATE = '{0}/{1}/{2:04d}_c{3}s1_000451_03.jpg'


def write_files(root, template, *other_paths):
    for path in (*(template.format(*image) for image in IMAGES), *other_paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def list_fields(dataset):
    dataset.validate()
    return sorted(
        (split, record.is_infrared, record.identity, record.camera)
        for split, records in dataset.index.splits.items()
        for record in records
    )


def test_market_names_need_no_option(tmp_path):
    assert list_fields(CustomVIReID(write_files(tmp_path, MARKET_TEMPLATE))) == EXPECTED


def test_market_directories_take_the_modality_from_the_camera(tmp_path):
    write_files(tmp_path, '{0}/{2:04d}_c{3}s1_000451_03.jpg')
    for split in ('train', 'test'):
        (tmp_path / split).rename(tmp_path / f'bounding_box_{split}')
    assert list_fields(CustomVIReID(tmp_path, infrared_cameras=3)) == EXPECTED
    with pytest.raises(MUCGError, match='set infrared_cameras'):
        CustomVIReID(tmp_path).validate()


@pytest.mark.parametrize(
    ('template', 'pattern'),
    [
        ('{0}/{1}/cam {3}, {2:04d}.jpg', r'cam (?P<camera>\d{1,2}), (?P<identity>\d+)'),
        ('{1}/{0}/{3}/{2:04d}/0.jpg', r'(?P<camera>\d)/(?P<identity>\d+)/'),
        (
            '{0}-{1}-{2:04d}-{3}.png',
            r'(?P<split>\w+)-(?P<modality>\w+)-(?P<identity>\d+)-(?P<camera>\d)',
        ),
    ],
)
def test_pattern_from_the_command_line_gives_the_fields(tmp_path, template, pattern):
    options = parse_options([f'path_pattern={pattern}'])
    cfg = load_config('mucg_custom', options, data_root=str(write_files(tmp_path, template)))
    assert list_fields(build_dataset(cfg, 'test')) == EXPECTED


def test_infrared_training_images_may_have_any_name(tmp_path):
    dataset = CustomVIReID(write_files(tmp_path, MARKET_TEMPLATE, 'train/infrared/night/a.jpg'))
    assert list_fields(dataset) == sorted([*EXPECTED, ('train', True, '', 0)])


def test_market_junk_is_removed_and_distractors_match_nothing(tmp_path):
    paths = [
        f'test/{modality}/{identity}_c{camera}s1_000001_00.jpg'
        for identity in ('-1', '0000')
        for modality, camera in (('visible', 1), ('infrared', 3))
    ]
    dataset = CustomVIReID(write_files(tmp_path, MARKET_TEMPLATE, *paths), 'test')
    assert len(dataset.validate()) == 2
    assert dataset.get_split_counts('test') == (3, 3, 2)


@pytest.mark.parametrize(
    ('path', 'message'),
    [
        ('test/visible/copy of 0011_c1.jpg', 'no identity matches'),
        ('gt_bbox/visible/0011_c1s1.jpg', 'is train, val or test'),
        ('train/visible/-1_c1s1.jpg', 'conventionally marks junk'),
        ('train/infrared/0010_c3s2.jpg', 'in both train and val'),
        ('annotations.xlsx', 'would be ignored'),
    ],
)
def test_file_that_does_not_fit_is_rejected(tmp_path, path, message):
    with pytest.raises(MUCGError, match=message):
        CustomVIReID(write_files(tmp_path, MARKET_TEMPLATE, path)).validate()


@pytest.mark.parametrize(
    ('pattern', 'message'),
    [
        (r'(?P<identity>\d+', 'is invalid: missing'),
        (r'(\d+)_c', 'needs the group'),
        (r'(?P<identity>\d+)_c(?P<cam>\d)', 'other named groups'),
        (r'(?P<identity>\d+)', 'would be ignored: .*annotations.csv'),
    ],
)
def test_unusable_pattern_is_rejected(dataset_root, pattern, message):
    with pytest.raises(MUCGError, match=f'path_pattern.*{message}'):
        CustomVIReID(dataset_root, path_pattern=pattern)
