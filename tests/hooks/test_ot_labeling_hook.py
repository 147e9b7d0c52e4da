from support import (
    read_log,
    run_training,
)


def test_sinkhorn_non_convergence_logs_warning(dataset_root, tmp_path):
    options = 'default_hooks.labeling.max_iterations=1', 'default_hooks.labeling.gamma=1e5'
    assert 'did not converge' in read_log(run_training(dataset_root, tmp_path, *options))
