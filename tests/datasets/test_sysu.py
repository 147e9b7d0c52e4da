from support import assert_cli_error, run_training

from mucg_plugin.datasets import SYSUMM01


def test_missing_official_gallery_image_is_reported_before_training(make_dataset, tmp_path):
    root = make_dataset('sysu')
    (root / 'cam1/0001/0002.jpg').unlink()
    with assert_cli_error('lists cam1/0001/0002.jpg'):
        run_training(root, tmp_path / 'run', config='mucg_sysu')
    assert not list(tmp_path.glob('run/*.pth'))


def test_official_galleries_are_optional(make_dataset):
    root = make_dataset('sysu')
    (root / 'exp/rand_perm_cam.mat').unlink()
    assert [protocol.name for protocol in SYSUMM01(root).protocols()] == ['all', 'indoor']
