"""Helpers shared by several test modules."""

import contextlib
import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmengine.registry import DefaultScope
from mmpretrain.registry import MODELS

from mucg_cli import main
from mucg_plugin.apis.config import load_config, parse_options
from mucg_plugin.models.heads import HeadInputs
from mucg_plugin.structures.batch_info import BatchInfo

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
# Shrinks any ResNet config to a run of about a second. With fewer than 8 channels,
# PyTorch's strided 1x1 convolution corrupts memory on some CPUs.
TINY_OPTIONS = [
    'model.backbone.depth=18',
    'model.backbone.stem_channels=8',
    'model.backbone.base_channels=8',
    'model.backbone.init_cfg=None',
    'model.precision=float32',
    'image_size=(48,24)',
    'train_dataloader.batch_size=8',
    'train_dataloader.batch_sampler.images_per_person=2',
    'train_dataloader.batch_sampler.steps_per_epoch=2',
    'train_dataloader.num_workers=0',
    'test_dataloader.num_workers=0',
    'train_cfg.max_epochs=2',
]


def run_cli(*arguments):
    """Run a command in this process, and return its standard output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main([str(argument) for argument in arguments])
    return output.getvalue()


@contextlib.contextmanager
def assert_cli_error(pattern, lines=1):
    """Assert that a command exits with an error message that matches `pattern`."""
    with pytest.raises(SystemExit, match=pattern) as exception_info:
        yield
    assert exception_info.value.code.startswith('error: ')
    assert len(exception_info.value.code.splitlines()) == lines


def build_train_arguments(dataset_root, work_dir, *options, config='mucg_custom'):
    return [
        config,
        '--data-root',
        dataset_root,
        '--work-dir',
        work_dir,
        '--cfg-options',
        *TINY_OPTIONS,
        *options,
    ]


def run_training(dataset_root, work_dir, *options, config='mucg_custom'):
    run_cli('train', *build_train_arguments(dataset_root, work_dir, *options, config=config))
    return work_dir


def run_evaluation(checkpoint, dataset_root, work_dir, *options, config='mucg_custom'):
    _, *arguments = build_train_arguments(dataset_root, work_dir, *options)
    run_cli('test', config, checkpoint, *arguments)
    return read_run_results(work_dir)


def start_tool(tool, *arguments, launcher=(sys.executable,), **environment):
    return start_process(*launcher, REPOSITORY_ROOT / 'tools' / tool, *arguments, **environment)


def start_process(*command, **environment):
    return subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        env={**os.environ, **environment},
    )


def wait_for_success(process):
    output, _ = process.communicate(timeout=600)
    assert process.returncode == 0, output[-3000:]
    return output


def read_run_results(work_dir):
    return json.loads((work_dir / 'results.json').read_text())


def read_log(work_dir):
    return '\n'.join(path.read_text() for path in sorted(work_dir.glob('2*/*.log')))


def load_last_checkpoint(work_dir):
    return torch.load((work_dir / 'last_checkpoint').read_text(), weights_only=True)


def have_equal_weights(first, second):
    first, second = (load_last_checkpoint(work_dir)['state_dict'] for work_dir in (first, second))
    return first.keys() == second.keys() and all(first[key].equal(second[key]) for key in first)


def read_csv(path):
    return list(csv.DictReader(io.StringIO(path.read_text('utf-8-sig'))))


def save_csv(path, rows):
    with path.open('w', newline='', encoding='utf-8') as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def edit_annotations(dataset_root, edit_row):
    """Rewrite annotations.csv. `edit_row` modifies a CSV row, or returns False to delete it."""
    path = dataset_root / 'annotations.csv'
    save_csv(path, [row for row in read_csv(path) if edit_row(row) is not False])


def is_infrared_training(row):
    return (row['modality'], row['split']) == ('infrared', 'train')


def build_model(config='mucg_custom', *options, **model_options):
    cfg = load_config(config, parse_options([*TINY_OPTIONS, *options]))
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope('mmpretrain'):
        model = MODELS.build({**cfg.model, **model_options})
    for network in model.networks:
        network.set_num_classes(5)
    return model


def make_random_batch(size=(48, 24)):
    """Return two identities, with two images per modality. One label has low confidence."""
    images = torch.randn(8, 3, *size, generator=torch.Generator().manual_seed(0))
    confidence = torch.tensor([1, 1, 1, 1, 0.9, 0.05, 0.6, 1])
    return images, BatchInfo(torch.arange(8), torch.tensor([0, 0, 3, 3] * 2), confidence, 4)


def make_leaf_tensor(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def make_head_inputs(**overrides):
    """Return 6 visible, 6 infrared and 6 intermediate samples of 3 identities, in float64."""
    defaults = {
        'pooled': make_leaf_tensor(18, 4, 5),
        'embedded': make_leaf_tensor(18, 4, 5),
        'logits': make_leaf_tensor(18, 4, 3),
        'labels': torch.tensor([0, 0, 1, 1, 2, 2] * 3),
        'confidence': torch.tensor(
            [1] * 6 + [0.9, 0.05, 0.1, 0.6, 0.3, 1] * 2, dtype=torch.float64
        ),
    }
    return HeadInputs(**{**defaults, **overrides}, num_visible=6, num_infrared=6)


def assert_close_with_gradients(actual, expected, *leaves):
    """Compare two float64 tensors, and their gradients with respect to `leaves`."""
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)
    output_gradient = torch.randn_like(actual)
    gradients = [
        torch.autograd.grad(output, leaves, output_gradient, retain_graph=True)
        for output in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-7, atol=1e-9)


class StatefulHead(torch.nn.Module):
    """A custom head that cannot be compiled: it has a Python counter and retains an input."""

    def __init__(self):
        super().__init__()
        self.call_count, self.previous = 0, 0

    def loss(self, inputs):
        self.call_count += 1
        distance = (inputs.pooled - self.previous).square().mean()
        self.previous = inputs.pooled.detach()
        return {'loss_stateful': self.call_count * distance}
