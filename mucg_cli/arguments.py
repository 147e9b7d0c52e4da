"""The arguments that subcommands share. Each subcommand stores its `module:function`."""

import argparse
from typing import Any

CONFIG_HELP = 'a config file, a shipped name such as mucg_sysu, or PARENT+ABLATION'
MODALITIES = ('visible', 'infrared')  # importing it from mucg_plugin would import PyTorch


def add_command(commands: Any, name: str, function: str, summary: str) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=summary, description=summary, suggest_on_error=True)
    command.set_defaults(function=function)
    return command


def add_config_command(
    commands: Any, name: str, function: str, summary: str
) -> argparse.ArgumentParser:
    command = add_command(commands, name, function, summary)
    command.add_argument('config', help=CONFIG_HELP)
    add_data_options(command)
    return command


def add_data_options(command: argparse.ArgumentParser) -> None:
    command.add_argument('--data-root', help='the dataset directory (default: from the config)')
    command.add_argument(
        '--cfg-options',
        nargs='+',
        action='extend',
        default=[],
        metavar='KEY=VALUE',
        help='override config keys, as in train_cfg.max_epochs=2, trial=3 or seed=1',
    )


def add_reranking_options(command: argparse.ArgumentParser) -> None:
    options = command.add_mutually_exclusive_group()
    options.add_argument('--rerank', action='store_true', help='apply k-reciprocal re-ranking')
    options.add_argument(
        '--cross-modality-rerank',
        dest='rerank',
        action='store_const',
        const='cross-modality',
        help='re-rank with equally many neighbors from each modality',
    )


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'{text!r} is not a positive integer')
    return int(text)
