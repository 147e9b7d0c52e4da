"""The argument parser."""

import argparse

from mucg_cli.commands.data import add_data_commands
from mucg_cli.commands.deployment import add_deployment_commands
from mucg_cli.commands.experiments import add_experiment_commands
from mucg_cli.commands.labels import add_label_commands
from mucg_cli.commands.plots import add_plot_commands
from mucg_cli.commands.runs import add_run_commands


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        'mucg',
        description='Semi-supervised visible-infrared person re-identification.',
        suggest_on_error=True,
    )
    commands = parser.add_subparsers(metavar='COMMAND', required=True)
    for add_commands in (
        add_run_commands,
        add_data_commands,
        add_label_commands,
        add_experiment_commands,
        add_plot_commands,
        add_deployment_commands,
    ):
        add_commands(commands)
    return parser
