"""The subcommands that deploy a trained model."""

from typing import Any

from mucg_cli.arguments import MODALITIES, add_command, add_data_options, parse_positive_int

_BOXES_HELP = "a CSV file of boxes in MOTChallenge's layout; the images are then its frames"


def add_deployment_commands(commands: Any) -> None:
    _add_gallery_commands(commands)
    _add_search_command(commands)
    _add_export_command(commands)


def _add_gallery_commands(commands: Any) -> None:
    index = add_command(
        commands, 'index', 'apis.indexing:index_images', 'Create or extend a gallery file.'
    )
    index.add_argument('checkpoint')
    index.add_argument('inputs', help='an image, or a directory with one subdirectory per identity')
    index.add_argument('--modality', choices=MODALITIES, required=True)
    index.add_argument('--out', required=True, metavar='GALLERY', help='the gallery file')
    index.add_argument('--identity', help='the identity of all inputs')
    index.add_argument('--boxes', metavar='FILE', help=_BOXES_HELP)

    remove = add_command(
        commands,
        'remove-identity',
        'apis.indexing:remove_identities',
        'Erase identities from a gallery file.',
    )
    remove.add_argument('gallery')
    remove.add_argument('identities', nargs='+', metavar='identity')

    calibrate = add_command(
        commands,
        'calibrate',
        'apis.calibration:calibrate_gallery',
        'Store the "no match" threshold of a gallery file.',
    )
    calibrate.add_argument('checkpoint')
    calibrate.add_argument('gallery')
    calibrate.add_argument(
        '--far',
        dest='false_accept_rate',
        type=float,
        default=0.01,
        help='the fraction of queries of absent identities that may get a match (default: 0.01)',
    )
    calibrate.add_argument(
        '--tracklet-size',
        type=parse_positive_int,
        default=1,
        metavar='N',
        help='also store a threshold for tracklets of at least N images',
    )
    calibrate.add_argument(
        '--pairs',
        metavar='FILE.csv',
        help='rows of visible, infrared and identity, to use instead of the val split',
    )
    calibrate.add_argument(
        '--config', default='mucg_custom', help='defines the dataset (default: mucg_custom)'
    )
    add_data_options(calibrate)


def _add_search_command(commands: Any) -> None:
    search = add_command(
        commands,
        'search',
        'apis.search:search_gallery',
        'Retrieve matches from a gallery of the other modality.',
    )
    search.add_argument('checkpoint')
    search.add_argument('queries', help='an image file or a directory of images')
    search.add_argument('gallery', help='a gallery file or a directory of images')
    search.add_argument(
        '--query-modality',
        choices=MODALITIES,
        help='default: the modality that a gallery file does not have, or else infrared',
    )
    search.add_argument(
        '--top', type=parse_positive_int, default=10, help='matches per query (default: 10)'
    )
    search.add_argument(
        '--out',
        default='matches.csv',
        help='the output CSV file; a .png image grid is written next to it',
    )
    search.add_argument('--boxes', metavar='FILE', help=_BOXES_HELP)
    search.add_argument(
        '--tracklets', action='store_true', help='each subdirectory, or each track, is one query'
    )
    search.add_argument(
        '--by-identity', action='store_true', help='list only the best image of each identity'
    )
    search.add_argument(
        '--threshold', type=float, help="the lowest score of a match (default: the gallery's)"
    )


def _add_export_command(commands: Any) -> None:
    export = add_command(
        commands,
        'export',
        'apis.export:export_model',
        'Export an encoder-only checkpoint and ONNX models.',
    )
    export.add_argument('checkpoint')
    export.add_argument('out', help='the output directory')
    export.add_argument(
        '--onnx', action='store_true', help='also write visible.onnx and infrared.onnx'
    )
