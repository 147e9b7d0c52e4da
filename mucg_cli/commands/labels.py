"""The subcommands that export, annotate and audit pseudo-labels."""

from typing import Any

from mucg_cli.arguments import CONFIG_HELP, add_command, add_config_command, add_data_options


def add_label_commands(commands: Any) -> None:
    labels = add_config_command(
        commands,
        'export-labels',
        'apis.labels:export_labels',
        "Write each infrared image's pseudo-label.",
    )
    suggest = add_config_command(
        commands,
        'suggest',
        'apis.labels:suggest_annotations',
        'Select the most informative infrared images for annotation.',
    )
    suggest.add_argument(
        '--share',
        dest='fraction',
        type=float,
        default=0.05,
        help='fraction of the infrared images to select (default: 0.05)',
    )
    for command in (labels, suggest):
        command.add_argument('checkpoint')
        command.add_argument('--out', required=True, metavar='FILE.csv')
    _add_audit_command(commands)


def _add_audit_command(commands: Any) -> None:
    audit = add_command(
        commands,
        'audit',
        'apis.audit:run_audit',
        'Measure the accuracy of the pseudo-labels by marking a random sample in a browser.',
    )
    audit.usage = '%(prog)s config checkpoint [options]\n       %(prog)s FILE.csv'
    audit.add_argument('config', help=f'{CONFIG_HELP}; or the CSV file that the page saved')
    audit.add_argument('checkpoint', nargs='?')
    audit.add_argument('--out', metavar='FILE.html', help='the page (default: audit.html)')
    audit.add_argument('--count', type=int, help='the sample size (default: 50)')
    audit.add_argument('--seed', type=int, help="the sample's random seed (default: 0)")
    add_data_options(audit)
