from support import (
    read_log,
    run_training,
)


def test_saturated_dimg_weight_logs_warning(dataset_root, tmp_path):
    options = 'model.neck.bounded=False', 'optim_wrapper.optimizer.lr=3', 'train_cfg.max_epochs=3'
    assert 'dimg_visible_weight is saturated' in read_log(
        run_training(dataset_root, tmp_path, *options)
    )
