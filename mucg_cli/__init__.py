"""The `mucg` command.

It is separate from mucg_plugin so that `--help` does not import PyTorch.
"""

import pkgutil
import sys
from collections.abc import Sequence

from mucg_cli.parser import build_parser

_ALLOCATION_INTENSIVE_FUNCTIONS = ('apis.runs:train', 'apis.runs:test', 'apis.demo:run_demo')


def main(argv: Sequence[str] | None = None) -> None:
    """Run the subcommand in `argv`. On a user error, exit with a message and no traceback."""
    arguments = vars(build_parser().parse_args(argv))
    arguments.pop('local_rank', None)

    from mmengine.dist import barrier, is_distributed, is_main_process

    from mucg_plugin.apis.config import parse_options
    from mucg_plugin.utils.errors import CollectiveError, MUCGError
    from mucg_plugin.utils.hardware import disable_malloc_trim

    function_name = arguments.pop('function')
    if function_name in _ALLOCATION_INTENSIVE_FUNCTIONS:
        disable_malloc_trim()
    try:
        if 'cfg_options' in arguments:
            arguments['cfg_options'] = parse_options(arguments['cfg_options'])
        pkgutil.resolve_name(f'mucg_plugin.{function_name}')(**arguments)
    except CollectiveError as error:
        if not is_distributed():
            sys.exit(f'error: {error}')
        if is_main_process():
            print(f'error: {error}', file=sys.stderr, flush=True)
        barrier()  # the launcher terminates rank 0 as soon as another rank exits
        sys.exit(1)
    except (MUCGError, OSError) as error:
        # DataLoader prefixes a worker's error message with the worker's traceback.
        sys.exit(f'error: {str(error).rpartition("MUCGError: ")[2].strip()}')
    except KeyboardInterrupt:
        sys.exit(130)
