"""Tests of the built wheel, used from outside the checkout."""

import os
import shutil
import subprocess
import sys

from support import REPOSITORY_ROOT, TINY_OPTIONS, have_equal_weights, read_log, read_run_results

from mucg_plugin import __version__

STOCK_RUNNER_SCRIPT = """
import sys
from mmengine import Config
from mmengine.runner import Runner
from mucg_cli import main

cfg = Config.fromfile('config.py')
cfg.work_dir, cfg.train_cfg.max_epochs = 'stock', 1
cfg.train_dataloader.batch_sampler.steps_per_epoch = 2
Runner.from_cfg(cfg).train()
main(sys.argv[1:])
print(sys.modules['mucg_plugin'].__file__)
"""


def run_process(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-2000:]
    return process.stdout


def test_installed_wheel_trains_and_resumes_the_examples(tmp_path):
    ignored_files = shutil.ignore_patterns('.*', '*.egg-info', 'build', 'data', 'work_dirs')
    source, site = (
        shutil.copytree(REPOSITORY_ROOT, tmp_path / 'source', ignore=ignored_files),
        tmp_path / 'site',
    )
    run_process(
        sys.executable, '-m', 'build', '--no-isolation', source
    )  # builds the wheel from the sdist
    wheel = next(source.glob('dist/*.whl'))
    assert wheel.name.startswith(f'mucg_plugin-{__version__}-')
    run_process(
        sys.executable, '-m', 'pip', 'install', '--no-deps', '--no-index', '--target', site, wheel
    )
    project = shutil.copytree(REPOSITORY_ROOT / 'examples/center_loss', tmp_path / 'project')
    shutil.copytree(REPOSITORY_ROOT / 'examples/cluster_memory', project / 'memory')
    process_options = {'cwd': project, 'env': {**os.environ, 'PYTHONPATH': str(site)}}

    command = 'train', 'memory/config.py', '--cfg-options', *TINY_OPTIONS, '--work-dir'
    run_process(site / 'bin/mucg', *command, 'w', **process_options)
    assert 'loss_camera' in read_log(project / 'w')
    assert read_run_results(project / 'w')['epoch'] == 2
    assert (site / 'mucg_plugin/visualization/templates/report.html').exists()
    resume_command = *command, 'resumed', '--resume', 'w/epoch_1.pth'
    output = run_process(
        sys.executable, '-c', STOCK_RUNNER_SCRIPT, *resume_command, **process_options
    )
    assert have_equal_weights(project / 'w', project / 'resumed')
    assert 'loss_center' in output
    assert str(site) in output.splitlines()[-1]


def test_help_does_not_import_torch():
    code = (
        'import atexit, sys, mucg_cli; atexit.register(lambda: print("torch" in sys.modules));'
        'mucg_cli.main(["train", "--help"])'
    )
    output = run_process(sys.executable, '-c', code, cwd=REPOSITORY_ROOT)
    assert '--resume' in output
    assert output.endswith('False\n')
