"""The subcommands that train and evaluate."""

import argparse
from typing import Any

from mucg_cli.arguments import (
    add_command,
    add_config_command,
    add_reranking_options,
)


def add_run_commands(commands: Any) -> None:
    train = add_config_command(
        commands, 'train', 'apis.runs:train', 'Train a model and evaluate its last or best epoch.'
    )
    train.add_argument(
        '--work-dir',
        help='directory for logs, checkpoints and results (default: work_dirs/<config>)',
    )
    train.add_argument(
        '--resume',
        nargs='?',
        const='auto',
        help='resume from this checkpoint (default: the latest valid one in the work directory)',
    )
    train.add_argument(
        '--amp',
        action='store_true',
        help='use mixed precision, even on a CPU without native bfloat16',
    )
    train.add_argument(
        '--auto-scale-lr',
        action='store_true',
        help='multiply the learning rate by the number of ranks',
    )

    test = add_config_command(commands, 'test', 'apis.runs:test', 'Evaluate a checkpoint.')
    test.add_argument('checkpoint')
    test.add_argument('--work-dir', help='output directory (default: test_<checkpoint> next to it)')
    test.add_argument('--features', metavar='FILE.npz', help='also save the test features')
    test.add_argument(
        '--flip', action='store_true', help='average the features of original and flipped images'
    )
    add_reranking_options(test)
    for command in (train, test):
        command.add_argument(
            '--launcher', choices=('none', 'pytorch', 'slurm', 'mpi'), default='none'
        )
        command.add_argument('--local-rank', '--local_rank', help=argparse.SUPPRESS)

    demo = add_command(
        commands,
        'demo',
        'apis.demo:run_demo',
        'Train on a synthetic dataset and print rank-1 and mAP before and after.',
    )
    demo.add_argument(
        '--work-dir', default='work_dirs/demo', help='each run creates a subdirectory in it'
    )
    add_command(commands, 'configs', 'apis.config:list_configs', 'List the shipped configs.')
