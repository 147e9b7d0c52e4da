import random

from support import (
    assert_cli_error,
    have_equal_weights,
    run_cli,
    run_training,
)

from mucg_plugin.benchmarks.synthetic_datasets import write_regdb
from mucg_plugin.visualization.history import read_history


def test_label_mismatch_is_an_error(make_dataset):
    root = make_dataset('regdb')
    path = root / 'idx/test_thermal_1.txt'
    path.write_text(path.read_text().replace(' 0\n', ' 1\n', 1))
    with assert_cli_error('test_thermal_1.txt line 1'):
        run_cli('check-data', 'mucg_regdb', '--data-root', root)


def test_missing_index_directory_is_an_error(make_dataset):
    root = make_dataset('regdb')
    (root / 'idx').rename(root / 'other')
    with assert_cli_error('has no idx directory'):
        run_cli('check-data', 'mucg_regdb', '--data-root', root)


def test_thermal_list_order_does_not_leak_identities(tmp_path):
    write_regdb(root := tmp_path / 'regdb', 60, 5)
    options = 'train_cfg.max_epochs=1', 'test_dataloader.batch_size=150'
    ordered = run_training(root, tmp_path / 'ordered', *options, config='mucg_regdb')
    path = root / 'idx/train_thermal_1.txt'
    path.write_text('\n'.join(random.Random(0).sample(path.read_text().splitlines(), 150)))
    shuffled = run_training(root, tmp_path / 'shuffled', *options, config='mucg_regdb')
    assert have_equal_weights(ordered, shuffled)
    for run in (ordered, shuffled):
        assert read_history(run)['labels/accuracy'][1] < 3 / 30  # chance is 1 in 30
