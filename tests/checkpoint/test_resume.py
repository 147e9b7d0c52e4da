import os
import random
import shutil
import signal
import time

import pytest
import torch
from mmengine.runner import Runner
from PIL import Image
from support import (
    TINY_OPTIONS,
    assert_cli_error,
    build_train_arguments,
    edit_annotations,
    have_equal_weights,
    load_last_checkpoint,
    read_run_results,
    run_cli,
    run_training,
    start_tool,
    wait_for_success,
)

from mucg_plugin import MUCGError
from mucg_plugin.apis.config import load_config, parse_options
from mucg_plugin.apis.runs import lock_work_dir

# Set MUCG_KILLS=20 for a more thorough test.
KILL_COUNT = int(os.environ.get('MUCG_KILLS', 2))


@pytest.mark.parametrize('worker_count', [0, 2])
def test_killed_and_resumed_run_equals_uninterrupted_run(dataset_root, tmp_path, worker_count):
    epoch_option, work_dir, rng = (
        f'train_cfg.max_epochs={2 * KILL_COUNT + 4}',
        tmp_path / 'run',
        random.Random(0),
    )
    arguments = build_train_arguments(
        dataset_root,
        work_dir,
        epoch_option,
        f'train_dataloader.num_workers={worker_count}',
        '--resume',
    )
    for kill_index in range(KILL_COUNT):
        process = start_tool('train.py', *arguments)
        next(line for line in process.stdout if 'Saving checkpoint' in line)
        stale_files = set(work_dir.glob('.*.pth.part'))
        if kill_index % 2:
            while process.poll() is None and not set(work_dir.glob('.*.pth.part')) - stale_files:
                pass  # wait until a checkpoint write is in progress
        else:
            time.sleep(rng.uniform(0, 0.4))
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    wait_for_success(start_tool('train.py', *arguments))
    uninterrupted = run_training(dataset_root, tmp_path / 'uninterrupted', epoch_option)
    assert have_equal_weights(work_dir, uninterrupted)
    assert read_run_results(work_dir)['metrics'] == read_run_results(uninterrupted)['metrics']
    assert len(list(work_dir.glob('*.pth*'))) <= 3


@pytest.mark.parametrize('config', ['mucg_plus_custom', 'ward/dpis'])
def test_other_methods_resume_exactly_with_random_seed_and_pipeline(dataset_root, tmp_path, config):
    config_file = tmp_path / 'config.py'
    config_file.write_text(
        f"_base_ = __import__('mucg_plugin').config_path('{config}')\n"
        'randomness = dict(seed=None)\n'
        'default_hooks = dict(scan=dict(begin=1), checkpoint=dict(max_keep_ckpts=-1))\n'
        "train_dataloader = dict(dataset=dict(pipeline=[dict(type='RandomFlip', prob=0.5)]))\n"
    )
    uninterrupted = run_training(
        dataset_root, tmp_path / 'uninterrupted', 'train_cfg.max_epochs=3', config=config_file
    )
    options = 'train_cfg.max_epochs=3', 'train_dataloader.num_workers=1'
    resumed = run_training(
        dataset_root,
        tmp_path / 'resumed',
        *options,
        '--resume',
        uninterrupted / 'epoch_2.pth',
        config=config_file,
    )
    assert have_equal_weights(uninterrupted, resumed)


def test_resume_skips_corrupt_last_checkpoint(dataset_root, trained_work_dir, mutable_work_dir):
    (mutable_work_dir / 'epoch_2.pth').write_bytes(
        (mutable_work_dir / 'epoch_2.pth').read_bytes()[:1000]
    )
    assert have_equal_weights(
        run_training(dataset_root, mutable_work_dir, '--resume'), trained_work_dir
    )


def test_resuming_finished_run_only_evaluates(dataset_root, trained_work_dir, mutable_work_dir):
    (mutable_work_dir / 'results.json').unlink()
    assert read_run_results(
        run_training(dataset_root, mutable_work_dir, '--resume')
    ) == read_run_results(trained_work_dir)


def test_resume_rejects_changed_image_list(mutable_dataset_root, mutable_work_dir):
    def edit_row(row):
        if row['path'].endswith('001_visible_0.png'):
            row['identity'] = '002'
        return not row['path'].endswith('000_infrared_1.png')

    edit_annotations(mutable_dataset_root, edit_row)
    with assert_cli_error(r'1 removed \(first figures/000_infrared_1.png\), 1 relabeled'):
        run_training(mutable_dataset_root, mutable_work_dir, 'train_cfg.max_epochs=3', '--resume')


def test_resume_rejects_changed_cameras(mutable_dataset_root, mutable_work_dir):
    edit_annotations(mutable_dataset_root, lambda row: row.update(camera=row['path'][-5]))
    with assert_cli_error('cameras of the training images have changed'):
        run_training(mutable_dataset_root, mutable_work_dir, '--resume')


def test_resume_rejects_changed_epoch_length(dataset_root, mutable_work_dir):
    with assert_cli_error('steps_per_epoch=3, but the checkpoint has 2'):
        run_training(
            dataset_root,
            mutable_work_dir,
            'train_dataloader.batch_sampler.steps_per_epoch=3',
            '--resume',
        )


def read_files(directory):
    paths = (path for path in directory.rglob('*') if path.is_file() and path.name != '.lock')
    return {path: path.read_bytes() for path in paths}


def test_resume_names_changed_keys_and_writes_nothing(dataset_root, mutable_work_dir):
    expected = read_files(mutable_work_dir)
    options = 'model.heads.wil.loss_weight=1', 'seed=1', '--resume'
    with assert_cli_error(r'wil.loss_weight=1, but the checkpoint has 0.1; randomness.seed=1'):
        run_training(dataset_root, mutable_work_dir, *options)
    assert read_files(mutable_work_dir) == expected


def test_resume_rejects_changed_image_content(mutable_dataset_root, mutable_work_dir):
    expected = read_files(mutable_work_dir)
    Image.new('L', (24, 48), 7).save(mutable_dataset_root / 'figures/001_infrared_1.png')
    with assert_cli_error(r'1 with other content \(first figures/001_infrared_1.png\)'):
        run_training(mutable_dataset_root, mutable_work_dir, '--resume')
    assert read_files(mutable_work_dir) == expected


def test_resume_rejects_max_epochs_below_checkpoint_epoch(dataset_root, unchanged_work_dir):
    with assert_cli_error('max_epochs=1: the checkpoint is of epoch 2'):
        run_training(dataset_root, unchanged_work_dir, 'train_cfg.max_epochs=1', '--resume')


def test_stock_runner_rejects_resume_with_changed_setting(dataset_root, trained_work_dir, tmp_path):
    options = parse_options([*TINY_OPTIONS, 'default_hooks.labeling.gamma=5'])
    cfg = load_config('mucg_custom', options, data_root=str(dataset_root), work_dir=str(tmp_path))
    cfg.resume, cfg.load_from = True, str(trained_work_dir / 'epoch_2.pth')
    with pytest.raises(MUCGError, match=r'default_hooks\.labeling\.gamma=5'):
        Runner.from_cfg(cfg).train()


def test_resume_with_moved_data_and_other_logging_is_exact(
    mutable_dataset_root, trained_work_dir, tmp_path
):
    options = 'default_hooks.logger.interval=1', '--resume', trained_work_dir / 'epoch_1.pth'
    resumed = run_training(mutable_dataset_root, tmp_path / 'resumed', *options)
    assert have_equal_weights(resumed, trained_work_dir)


def test_resume_from_config_dump_is_exact(trained_work_dir, tmp_path):
    config = shutil.copy(trained_work_dir / 'mucg_custom.py', tmp_path)
    checkpoint = trained_work_dir / 'epoch_1.pth'
    run_cli('train', config, '--work-dir', tmp_path / 'run', '--resume', checkpoint)
    assert have_equal_weights(tmp_path / 'run', trained_work_dir)


def test_resume_with_larger_max_epochs_equals_uninterrupted_run(dataset_root, tmp_path):
    config = tmp_path / 'config.py'
    config.write_text(
        "_base_ = __import__('mucg_plugin').config_path('mucg_custom')\n"
        'model = dict(heads=dict(adversarial=None))\n'  # its ramp depends on max_epochs
        'param_scheduler = [\n'
        "    dict(type='ExponentialLR', gamma=0.9, by_epoch=False),\n"
        "    dict(type='MultiStepLR', milestones=[2, 3], gamma=0.5),\n"
        ']\n'
    )
    run_training(dataset_root, resumed := tmp_path / 'resumed', config=config)
    run_training(dataset_root, resumed, 'train_cfg.max_epochs=4', '--resume', config=config)
    uninterrupted = tmp_path / 'uninterrupted'
    run_training(dataset_root, uninterrupted, 'train_cfg.max_epochs=4', config=config)
    assert have_equal_weights(resumed, uninterrupted)
    optimizer = load_last_checkpoint(resumed)['optimizer']
    for group in optimizer['param_groups'][0], optimizer['base_param_settings']:
        assert group['lr'] == pytest.approx(3.5e-3 * 0.9**7 * 0.5**2)


def test_resume_skips_last_checkpoint_with_zeroed_block(
    dataset_root, trained_work_dir, mutable_work_dir
):
    path = mutable_work_dir / 'epoch_2.pth'
    weights = torch.load(path, weights_only=True)['state_dict']['classifier'].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights[:4096], bytes(4096)))
    with assert_cli_error('fails its CRC check'):
        run_cli('export', path, mutable_work_dir / 'exported')
    run_training(dataset_root, mutable_work_dir, '--resume')
    assert have_equal_weights(mutable_work_dir, trained_work_dir)


def test_locked_work_dir_is_rejected(dataset_root, tmp_path):
    with lock_work_dir(tmp_path), assert_cli_error('Another run'):
        run_training(dataset_root, tmp_path)
