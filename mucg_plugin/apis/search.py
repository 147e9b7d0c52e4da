"""`mucg search`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from mucg_plugin.apis.image_sets import GroupedImage, group_images
from mucg_plugin.apis.inference_inputs import Crop, list_inputs, load_input
from mucg_plugin.apis.inferencer import Match, VIReIDInferencer
from mucg_plugin.gallery.storage import is_gallery_file
from mucg_plugin.structures.image_record import MODALITIES, is_infrared
from mucg_plugin.utils import output_kinds
from mucg_plugin.utils.errors import MUCGError
from mucg_plugin.utils.file_io import encode_csv, write_csv
from mucg_plugin.utils.output_guard import (
    Output,
    check_outputs,
    find_same_file,
    is_replaceable,
    write_output,
)
from mucg_plugin.visualization.image_grid import Thumbnail, save_image_grid

_MAX_GRID_QUERIES, _MAX_GRID_MATCHES = 30, 20
_THUMBNAIL_SIZE = (128, 64)
_NO_MATCH = 'no match'


class _SourceThumbnail(Thumbnail):
    """A file or a `Crop`. A gallery file does not need its images, so a missing one is gray."""

    def load_image(self) -> Image.Image:
        with suppress(MUCGError):
            return Image.fromarray(load_input(self.path, _THUMBNAIL_SIZE))
        return Image.new('RGB', _THUMBNAIL_SIZE[::-1], 'lightgray')


def search_gallery(
    checkpoint: str,
    queries: str,
    gallery: str,
    query_modality: str | None = None,
    top: int = 10,
    out: str = 'matches.csv',
    boxes: str | None = None,
    tracklets: bool = False,
    by_identity: bool = False,
    threshold: float | None = None,
) -> None:
    """Write each query's `top` matches to the CSV file `out`, and an image grid next to it.

    `gallery` is a gallery file, or images. See `VIReIDInferencer.search` for the other arguments.

    Raises:
        MUCGError: If an input is invalid, or an output would replace an input or another file.
    """
    if Path(out).suffix.lower() != '.csv':
        raise MUCGError(f'--out must name a .csv file, not {out}.')
    if not Path(gallery).exists():
        raise MUCGError(f'The gallery {gallery} is missing.')
    grid_output = Output(Path(out).with_suffix('.png'), output_kinds.MATCHES_GRID)
    csv_output = Output(out, output_kinds.MATCHES)
    paths, gallery_paths = _list_images(queries, grid_output), _list_images(gallery, grid_output)
    check_outputs([csv_output, grid_output], [checkpoint, boxes or '', *paths, *gallery_paths])
    images = group_images(queries, paths, boxes)
    inferencer = VIReIDInferencer(checkpoint)
    if is_stored := is_gallery_file(gallery):
        gallery_modality = inferencer.load_gallery(gallery).modality
        query_modality = query_modality or MODALITIES[not is_infrared(gallery_modality)]
    else:
        query_modality = query_modality or 'infrared'
        inferencer(images[0].source, query_modality)  # fail before indexing the gallery
        inferencer.index(
            gallery_paths,
            MODALITIES[not is_infrared(query_modality)],
            identities=[image.group for image in group_images(gallery, gallery_paths)],
        )
    names = [_name_query(image, queries, tracklets) for image in images]
    keys = names if tracklets else range(len(images))
    results = inferencer.search(
        [image.source for image in images],
        query_modality,
        top,
        tracklets=keys,
        by_identity=by_identity,
        threshold=threshold,
    )
    # One image of each query, in the order of `results`.
    indices = list({key: index for index, key in enumerate(keys)}.values())
    rows = list(_build_rows([names[index] for index in indices], results))
    if is_stored or by_identity or threshold is not None:
        write_output(csv_output, encode_csv([(*output_kinds.MATCHES_HEADER, 'identity'), *rows]))
    else:
        check_outputs([csv_output])  # it may have been edited during the search
        write_csv(out, [output_kinds.MATCHES_HEADER, *(row[:-1] for row in rows)])
    _save_grid([images[index].source for index in indices], results, grid_output)
    unmatched_count = sum(not matches for matches in results)
    print(
        f'Wrote the matches of {len(results):,} queries to {out} and {grid_output.path}.'
        + (f' {unmatched_count:,} have {_NO_MATCH}.' if unmatched_count else '')
    )


def _list_images(source: str, grid_output: Output) -> list[str]:
    """List the images of `source`. In a directory, the grid of an earlier search is not one."""
    paths = [str(path) for path in list_inputs(source)]
    if Path(source).is_dir() and is_replaceable(grid_output):
        return [path for path in paths if not find_same_file(grid_output.path, [path])] or paths
    return paths


def _name_query(image: GroupedImage, root: str, is_tracklet: bool) -> str:
    if is_tracklet and not isinstance(image.source, Crop):
        return str(Path(root, image.group))
    return image.group if is_tracklet and image.group else _name_source(image.source)


def _name_source(source: str | Crop) -> str:
    """Name a crop as a W3C media fragment."""
    if not isinstance(source, Crop):
        return source
    left, top, right, bottom = source.box
    return f'{source.frame}#xywh={left},{top},{right - left},{bottom - top}'


def _get_source(match: Match) -> Any:
    return Crop(match['source'], match['box']) if match['box'] else match['source']


def _build_rows(names: list[str], results: list[list[Match]]) -> Iterator[tuple[Any, ...]]:
    for name, matches in zip(names, results, strict=True):
        if not matches:
            yield name, '', _NO_MATCH, '', ''
        for rank, match in enumerate(matches, 1):
            source = _name_source(_get_source(match))
            yield name, rank, source, round(match['score'], 6), match['identity']


def _save_grid(sources: list[Any], results: list[list[Match]], output: Output) -> None:
    grid = [
        [
            _SourceThumbnail(source, 'query' if matches else _NO_MATCH),
            *(
                _SourceThumbnail(_get_source(match), f'{match["score"]:.2f}')
                for match in matches[:_MAX_GRID_MATCHES]
            ),
        ]
        for source, matches in zip(sources[:_MAX_GRID_QUERIES], results, strict=False)
    ]
    save_image_grid(grid, output)
