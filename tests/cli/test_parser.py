import argparse
import inspect
import pkgutil

import pytest

from mucg_cli.arguments import MODALITIES
from mucg_cli.parser import build_parser
from mucg_plugin.structures import image_record
from mucg_plugin.visualization.figures import FigureOptions


def iterate_subcommands(parser, names=()):
    """Yield (names, parser) for each leaf subcommand, such as ('plot', 'cmc')."""
    if parser.get_default('function'):
        yield names, parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from iterate_subcommands(subparser, (*names, name))


SUBCOMMANDS = {' '.join(names): parser for names, parser in iterate_subcommands(build_parser())}


def test_documented_subcommands_exist():
    assert set(SUBCOMMANDS) >= {
        *('train', 'test', 'demo', 'configs', 'check-data', 'score-features', 'convert-ward'),
        *('convert-msrs', 'export-labels', 'suggest', 'sweep', 'paper', 'report', 'benchmark'),
        *('plot distances', 'plot tsne', 'plot matches', 'plot labels', 'plot cmc'),
        *('search', 'export'),
    }


@pytest.mark.parametrize('name', SUBCOMMANDS)
def test_subcommand_function_accepts_parsed_arguments(name):
    argv = name.split()
    for action in SUBCOMMANDS[name]._actions:
        if action.required:
            argv += [*action.option_strings[:1], action.choices[0] if action.choices else 'value']
    arguments = vars(build_parser().parse_args(argv))
    arguments.pop('local_rank', None)
    function = pkgutil.resolve_name(f'mucg_plugin.{arguments.pop("function")}')
    bound = inspect.signature(function).bind(**arguments).arguments
    assert {
        **vars(FigureOptions(**bound.pop('figure_options', {}))),
        **bound,
    }.keys() >= arguments.keys()


def test_modality_choices_equal_package_modalities():
    assert MODALITIES == image_record.MODALITIES


@pytest.mark.parametrize('value', ['0', '-1', '1.5', 'ten'])
def test_top_rejects_values_other_than_positive_integers(value, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(['search', 'model.pth', 'queries', 'gallery', f'--top={value}'])
    assert f'--top: {value!r} is not a positive integer' in capsys.readouterr().err
