"""The subcommands that run and report experiments."""

from typing import Any

from mucg_cli.arguments import CONFIG_HELP, add_command, add_data_options, parse_positive_int
from mucg_cli.commands.plots import add_figure_options


def add_experiment_commands(commands: Any) -> None:
    sweep = add_command(
        commands, 'sweep', 'apis.sweep:run_sweep', 'Run a set of experiments and tabulate them.'
    )
    sweep.add_argument('configs', nargs='+', help=CONFIG_HELP)
    sweep.add_argument(
        '--vary',
        metavar='KEY=A,B',
        action='append',
        default=[],
        help='add a table row for each value',
    )
    sweep.add_argument('--names', nargs='+', help='the name of each config in tables and figures')
    for flag, rerank, name in (
        ('--rerank', True, 'k-reciprocal'),
        ('--cross-modality-rerank', 'cross-modality', 'cross-modality'),
    ):
        sweep.add_argument(
            flag,
            dest='rerank',
            action='append_const',
            const=rerank,
            default=[],
            help=f'add columns with {name} re-ranking',
        )

    paper = add_command(
        commands,
        'paper',
        'apis.paper:reproduce_paper_table',
        'Reproduce a table or figure of the paper.',
    )
    paper.add_argument(
        'name', choices=('table1', 'table2', 'table3', 'table4', 'table5', 'figure4')
    )
    paper.add_argument('dataset', choices=('sysu', 'regdb', 'llcm', 'ward'))
    for command in (sweep, paper):
        command.add_argument(
            '--over',
            metavar='KEY=A,B',
            action='append',
            default=[],
            help='average over these values, as in trial=1..10, seed=0,1 or data_root=a,b',
        )
        command.add_argument(
            '--work-dir',
            default='work_dirs/sweeps',
            help='output directory; its finished runs are reused',
        )
        add_data_options(command)
        add_figure_options(command)

    report = add_command(
        commands, 'report', 'apis.report:write_report', 'Write an HTML report of a run.'
    )
    report.add_argument('work_dir')
    report.add_argument('--data-root', help='the dataset directory (default: from the checkpoint)')
    report.add_argument('--out', help='default: report.html in the work directory')

    benchmark = add_command(
        commands, 'benchmark', 'benchmarks:run_benchmarks', 'Time each operation and its baseline.'
    )
    benchmark.add_argument('names', nargs='*', help='the benchmarks to run (default: all)')
    benchmark.add_argument('--repeats', type=parse_positive_int, default=3)
