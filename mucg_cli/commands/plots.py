"""The subcommands that plot figures."""

import argparse
from typing import Any

from mucg_cli.arguments import add_command, add_config_command


def add_plot_commands(commands: Any) -> None:
    plot = commands.add_parser('plot', help='Plot a figure.').add_subparsers(
        metavar='FIGURE', required=True
    )
    plot_commands = []
    for name, function, summary in (
        (
            'distances',
            'plot_distances',
            'Cross-modality intra- and inter-identity distances (Fig. 5).',
        ),
        ('tsne', 'plot_tsne', 't-SNE by identity and modality (Fig. 7).'),
        ('matches', 'plot_matches', 'The ranked matches of test queries.'),
    ):
        plot_commands.append(add_config_command(plot, name, f'apis.plots:{function}', summary))
        plot_commands[-1].add_argument('features', help='from `mucg test --features`')
    plot_commands[-1].add_argument(
        '--query', nargs='+', help='paths of test images (default: 6 random infrared images)'
    )
    for name, function, summary in (
        ('labels', 'plot_label_accuracy', 'Pseudo-label accuracy by epoch (Fig. 6).'),
        ('cmc', 'plot_cmc', 'CMC curves of the primary protocol.'),
    ):
        plot_commands.append(add_command(plot, name, f'apis.plots:{function}', summary))
        plot_commands[-1].add_argument(
            'work_dirs', nargs='*', help='work directories of runs or sweeps, or .runs.json files'
        )
        plot_commands[-1].add_argument(
            '--curve',
            dest='curves',
            nargs='+',
            action='append',
            default=[],
            metavar=('NAME', 'WORK_DIR'),
            help='add a named curve: the mean of these runs, with a band',
        )
    for command in plot_commands:
        command.add_argument('--out', required=True, help='a .png, .pdf or .svg file')
        add_figure_options(command)


def add_figure_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        '--size', nargs=2, type=float, metavar=('WIDTH', 'HEIGHT'), help='the figure size in inches'
    )
    command.add_argument(
        '--dpi', type=int, default=argparse.SUPPRESS, help='the figure resolution (default: 300)'
    )
