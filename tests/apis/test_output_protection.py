"""No command replaces an input or a file of another origin, and each can be run again."""

import contextlib
import shutil
from pathlib import Path

import pytest
from mmengine import Config
from PIL import Image
from support import (
    TINY_OPTIONS,
    assert_cli_error,
    read_csv,
    read_run_results,
    run_cli,
    run_evaluation,
    run_training,
    save_csv,
)

from mucg_plugin.apis.config import config_path

# command line -> the files that it writes. CKPT, RUN, DATA and FEATURES are replaced by paths.
COMMANDS = {
    'search CKPT DATA/figures/007_infrared_0.png DATA --out m.csv': ['m.csv', 'm.png'],
    'suggest mucg_custom CKPT --out notes.csv OPTIONS': ['notes.csv', 'notes.html'],
    'export-labels mucg_custom CKPT --out labels.csv OPTIONS': ['labels.csv'],
    'test mucg_custom CKPT --work-dir . --features f.npz OPTIONS': ['results.json', 'f.npz'],
    'score-features mucg_custom FEATURES --out s.json OPTIONS': ['s.json'],
    'report RUN --out r.html': ['r.html'],
    'plot cmc RUN --out p.svg': ['p.svg'],
    'plot labels RUN --out p.pdf': ['p.pdf'],
    'plot distances mucg_custom FEATURES --out p.png OPTIONS': ['p.png'],
    'plot matches mucg_custom FEATURES --out p.pdf OPTIONS': ['p.pdf'],
    'export CKPT .': ['slim.pth'],
    'sweep mucg_custom --vary seed=1,2 --work-dir . OPTIONS': [
        f'summary.{suffix}' for suffix in ('md', 'tex', 'csv', 'png', 'pdf', 'runs.json')
    ],
    'paper table4 sysu --work-dir .': ['table4_sysu.md'],
}
SLOW_COMMANDS = {
    'export CKPT . --onnx': ['visible.onnx', 'infrared.onnx'],
    'plot tsne mucg_custom FEATURES --out p.png OPTIONS': ['p.png'],
    'paper figure4 sysu --work-dir .': ['figure4_mcl_sysu.png'],
    'train mucg_custom --work-dir . OPTIONS': ['last_checkpoint', '.lock'],
    'train mucg_custom --work-dir . OPTIONS test_evaluator.features_file=f.npz': ['f.npz'],
}


@contextlib.contextmanager
def assert_unchanged(*paths):
    expected = [Path(path).read_bytes() for path in paths]
    yield
    assert [Path(path).read_bytes() for path in paths] == expected


@pytest.fixture(scope='module')
def features_path(trained_work_dir, dataset_root, tmp_path_factory):
    path = tmp_path_factory.mktemp('features') / 'features.npz'
    run_evaluation(trained_work_dir / 'epoch_2.pth', dataset_root, path.parent, '--features', path)
    return path


@pytest.fixture
def run_command(trained_work_dir, dataset_root, features_path, tmp_path, monkeypatch):
    """A function that runs a command line in `tmp_path`. Sweeps reuse the trained run's results."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        'mucg_plugin.apis.sweep._run_or_resume',
        lambda *_: read_run_results(trained_work_dir) | {'directory_name': 'run'},
    )
    placeholders = {
        'OPTIONS': f'--data-root DATA --cfg-options {" ".join(TINY_OPTIONS)}',
        'CKPT': 'RUN/epoch_2.pth',
        'RUN': trained_work_dir,
        'DATA': dataset_root,
        'FEATURES': features_path,
    }

    def run_command_line(line):
        for name, value in placeholders.items():
            line = line.replace(name, str(value))
        run_cli(*line.split())

    return run_command_line


@pytest.mark.parametrize(
    ('line', 'name'),
    [(line, name) for line, names in (COMMANDS | SLOW_COMMANDS).items() for name in names],
)
def test_user_file_stops_command_before_any_write(run_command, tmp_path, line, name):
    Path(name).write_text('user data')
    with assert_unchanged(name), assert_cli_error(f'{name} exists and is not an unmodified'):
        run_command(line)
    assert {path.name for path in tmp_path.iterdir()} | {'.lock'} == {name, '.lock'}


@pytest.mark.parametrize('line', COMMANDS)
def test_rerun_replaces_earlier_output(run_command, line):
    run_command(line)
    for name in COMMANDS[line]:
        Path(f'{name}.first').hardlink_to(name)
    run_command(line)
    assert not any(Path(name).samefile(f'{name}.first') for name in COMMANDS[line])


@pytest.mark.parametrize(
    'line', [line for line in COMMANDS if line.startswith(('search', 'report', 'score', 'sweep'))]
)
def test_edited_output_is_preserved(run_command, line):
    run_command(line)
    for name in COMMANDS[line]:
        original = Path(name).read_bytes()
        Path(name).write_bytes(original + b'my note\n')
        with assert_unchanged(name), assert_cli_error(f'{name} exists'):
            run_command(line)
        Path(name).write_bytes(original)


def test_search_preserves_query_image(run_command, dataset_root):
    shutil.copy(dataset_root / 'figures/007_infrared_0.png', 'suspect.png')
    with assert_unchanged('suspect.png'), assert_cli_error('overwrite the input suspect.png'):
        run_command('search CKPT suspect.png DATA --out suspect.csv')


def test_search_preserves_gallery_image(run_command, dataset_root):
    shutil.copytree(dataset_root / 'figures', 'gallery')
    with assert_unchanged('gallery/000_visible_0.png'), assert_cli_error('overwrite the input'):
        run_command('search CKPT DATA gallery --out gallery/000_visible_0.csv')


def test_search_excludes_its_earlier_grid_from_gallery(run_command, dataset_root):
    shutil.copy(dataset_root / 'figures/007_visible_0.png', 'a.png')
    with assert_unchanged('a.png'):
        for _ in range(2):
            run_command('search CKPT DATA/figures/007_infrared_0.png .')
    assert [row['match'] for row in read_csv(Path('matches.csv'))] == ['a.png']


def test_grid_saved_by_image_editor_is_preserved(run_command):
    run_command(line := 'search CKPT DATA/figures/007_infrared_0.png DATA')
    with Image.open('matches.png') as grid:
        grid.putpixel((40, 40), (255, 0, 0))
        grid.save('matches.png')
    with assert_unchanged('matches.png'), assert_cli_error('matches.png exists'):
        run_command(line)


def test_annotated_suggestions_are_preserved(run_command):
    run_command('suggest mucg_custom CKPT --out answers.csv OPTIONS')
    rows = read_csv(path := Path('answers.csv'))
    rows[0]['identity'] = '004'
    save_csv(path, rows)
    for line in (
        'suggest mucg_custom CKPT --out answers.csv OPTIONS',
        'export-labels mucg_custom CKPT --out answers.csv OPTIONS',
        'search CKPT DATA DATA --out answers.csv',
    ):
        with assert_unchanged(path), assert_cli_error('answers.csv exists'):
            run_command(line)


def test_export_labels_preserves_its_infrared_labels_input(run_command):
    run_command(line := 'export-labels mucg_custom CKPT --out labels.csv OPTIONS')
    with assert_unchanged('labels.csv'), assert_cli_error('overwrite the input'):
        run_command(f'{line} infrared_labels=labels.csv')


@pytest.mark.parametrize(
    'option', ['--features run/epoch_2.pth', 'test_evaluator.features_file=run/epoch_2.pth']
)
def test_features_do_not_replace_checkpoint(run_command, unchanged_work_dir, option):
    with assert_cli_error('overwrite the input'):
        run_command(f'test mucg_custom run/epoch_2.pth OPTIONS {option}')


def test_evaluation_preserves_training_run(run_command, unchanged_work_dir):
    with assert_cli_error('contains a training run'):
        run_command('test mucg_custom CKPT --work-dir run OPTIONS')


def test_evaluation_preserves_training_results_without_checkpoints(run_command, trained_work_dir):
    shutil.copy(trained_work_dir / 'results.json', '.')
    with assert_unchanged('results.json'), assert_cli_error('results.json exists'):
        run_command('test mucg_custom CKPT --work-dir . OPTIONS')


def test_export_preserves_full_checkpoint_named_slim(run_command, trained_work_dir):
    shutil.copy(trained_work_dir / 'epoch_2.pth', 'slim.pth')
    with assert_unchanged('slim.pth'):
        with assert_cli_error('overwrite the input'):
            run_command('export slim.pth .')
        with assert_cli_error('slim.pth exists'):
            run_command('export CKPT .')


def test_training_preserves_config_and_its_base_in_work_dir(dataset_root, tmp_path):
    (base := tmp_path / 'exp_1.py').write_text(f'_base_ = {config_path("mucg_custom")!r}\n')
    (config := tmp_path / 'exp.py').write_text("_base_ = 'exp_1.py'  # my comment\n")
    with assert_unchanged(config, base):
        run_training(dataset_root, tmp_path, config=config)
    assert Config.fromfile(tmp_path / 'exp_2.py').train_cfg.max_epochs == 2


def test_resume_from_config_dump_preserves_it(run_command, mutable_work_dir):
    with assert_unchanged('run/mucg_custom.py'):
        run_command(
            'train run/mucg_custom.py --work-dir run --resume --cfg-options train_cfg.max_epochs=3'
        )
    assert read_run_results(mutable_work_dir)['epoch'] == 3


def test_resume_updates_config_dump(run_command, mutable_work_dir):
    run_command('train mucg_custom --work-dir run --resume OPTIONS train_cfg.max_epochs=3')
    assert [path.name for path in mutable_work_dir.glob('*.py')] == ['mucg_custom.py']
    assert Config.fromfile('run/mucg_custom.py').train_cfg.max_epochs == 3


def test_resume_from_copied_checkpoint_preserves_run(run_command, unchanged_work_dir):
    shutil.copy('run/epoch_1.pth', copy := Path('run/other.pth'))
    with assert_cli_error('already contains a run'):
        run_command('train mucg_custom --work-dir run --resume run/other.pth OPTIONS')
    copy.unlink()


def test_save_best_preserves_earlier_best_checkpoint(run_command):
    (path := Path('best_ir2vis_mAP_epoch_1.pth')).write_text('weights')
    with assert_unchanged(path), assert_cli_error('save_best'):
        run_command(
            'train mucg_custom --work-dir . OPTIONS default_hooks.checkpoint.save_best=auto'
        )
