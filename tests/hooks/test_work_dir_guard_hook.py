from support import assert_cli_error, run_training


def test_new_run_in_used_work_dir_is_rejected_without_changes(dataset_root, mutable_work_dir):
    def read_files():
        return {
            path: path.read_bytes()
            for path in mutable_work_dir.rglob('*')
            if path.is_file() and path.name != '.lock'
        }

    expected = read_files()
    with assert_cli_error('already contains a run'):
        run_training(dataset_root, mutable_work_dir, 'randomness.seed=1')
    assert read_files() == expected
