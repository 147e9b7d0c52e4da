from support import (
    assert_cli_error,
    read_csv,
    run_cli,
)

from mucg_plugin import VIReIDInferencer


def test_search_ranks_by_cosine_similarity(trained_work_dir, dataset_root, tmp_path):
    checkpoint, query = (
        trained_work_dir / 'epoch_2.pth',
        dataset_root / 'figures/007_infrared_0.png',
    )
    run_cli(
        'search', checkpoint, query, dataset_root, '--top', 3, '--out', tmp_path / 'matches.csv'
    )
    inferencer, gallery = VIReIDInferencer(checkpoint), sorted(dataset_root.rglob('*.png'))
    expected_indices = (
        (inferencer(gallery, 'visible') @ inferencer(query, 'infrared')[0]).topk(3).indices
    )
    assert [row['match'] for row in read_csv(tmp_path / 'matches.csv')] == [
        str(gallery[index]) for index in expected_indices
    ]
    assert (tmp_path / 'matches.png').exists()


def test_search_rejects_empty_gallery(trained_work_dir, dataset_root, tmp_path):
    with assert_cli_error('no images in'):
        run_cli('search', trained_work_dir / 'epoch_2.pth', dataset_root, tmp_path)
