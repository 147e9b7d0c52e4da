"""The subcommands that validate and convert datasets."""

from typing import Any

from mucg_cli.arguments import add_command, add_config_command, add_reranking_options


def add_data_commands(commands: Any) -> None:
    add_config_command(
        commands, 'check-data', 'apis.data:check_data', 'Validate a dataset and count its images.'
    )

    score = add_config_command(
        commands,
        'score-features',
        'apis.data:score_features',
        'Evaluate test features from any model.',
    )
    score.add_argument('features', help='an .npz with the arrays "paths" and "features"')
    score.add_argument('--out', help='the output file, in the format of results.json')
    add_reranking_options(score)

    ward = add_command(
        commands,
        'convert-ward',
        'datasets.ward:convert_ward',
        'Convert WARD to a visible-infrared dataset.',
    )
    ward.add_argument('source', help="WARD's directory of images, or a zip file of it")
    ward.add_argument(
        '--variant',
        choices=('default', 'inverted'),
        default='default',
        help='the infrared simulation; inverted reverses the brightness',
    )
    msrs = add_command(
        commands,
        'convert-msrs',
        'datasets.msrs:convert_msrs',
        'Convert MSRS to a re-identification dataset.',
    )
    msrs.add_argument('source', help='the MSRS repository, as a directory or a zip file')
    for command in (ward, msrs):
        command.add_argument('out', help='the data root to create')
        command.add_argument(
            '--split',
            type=int,
            default=0,
            help='0 to 2 for reported results, 3 or greater for tuning',
        )
