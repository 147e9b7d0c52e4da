import pytest
from mmengine.runner import Runner
from support import TINY_OPTIONS

from mucg_plugin import MUCGError
from mucg_plugin.apis.config import load_config, parse_options


def load_tiny_config(dataset_root, work_dir):
    options = parse_options(TINY_OPTIONS)
    return load_config('mucg_custom', options, data_root=dataset_root, work_dir=str(work_dir))


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'train_cfg': {'_delete_': True, 'by_epoch': False, 'max_iters': 4}}, 'by_epoch=False'),
        ({'efficient_conv_bn_eval': 'encoder.backbone.network.layer1'}, 'efficient_conv_bn_eval'),
        ({'default_hooks.checkpoint.save_best': 'auto'}, 'needs validation'),
        ({'model.backbone.out_indices': (2,)}, 'out_indices'),
        ({'seed': 3}, 'Only the mucg commands expand short keys'),
        ({'find_unused_parameters': True}, 'model_wrapper_cfg.find_unused_parameters'),
    ],
)
def test_stock_runner_rejects_option_before_training(dataset_root, tmp_path, options, message):
    cfg = load_tiny_config(dataset_root, tmp_path)
    cfg.merge_from_dict(options)
    runner = Runner.from_cfg(cfg)
    with pytest.raises(MUCGError, match=message):
        runner.train()
    assert runner.iter == 0


def build_validating_runner(dataset_root, work_dir, save_best):
    cfg = load_tiny_config(dataset_root, work_dir)
    cfg.val_dataloader, cfg.val_evaluator, cfg.val_cfg = cfg.test_dataloader, cfg.test_evaluator, {}
    cfg.default_hooks.checkpoint.save_best = save_best
    return Runner.from_cfg(cfg)


def test_unknown_save_best_metric_raises_before_training(dataset_root, tmp_path):
    runner = build_validating_runner(dataset_root, tmp_path, 'mAP')
    with pytest.raises(MUCGError, match=r"save_best='mAP' must be one of .*ir2vis/mAP"):
        runner.train()
    assert runner.iter == 0


@pytest.mark.parametrize(
    ('save_best', 'metric'), [('auto', 'ir2vis/rank1'), ('vis2ir/mINP', 'vis2ir/mINP')]
)
def test_save_best_keeps_the_epoch_with_the_highest_score(
    dataset_root, tmp_path, save_best, metric
):
    runner = build_validating_runner(dataset_root, tmp_path, save_best)
    scores = iter([20.0, 10.0])
    runner.val_evaluator.metrics[0].compute_metrics = lambda features: {metric: next(scores)}
    runner.train()
    expected = f'best_{metric.replace("/", "_")}_epoch_1.pth'
    assert [path.name for path in tmp_path.glob('best_*')] == [expected]
