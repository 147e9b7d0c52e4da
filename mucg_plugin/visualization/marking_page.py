"""The interactive page on which a user marks infrared images, and saves the marks as CSV."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from PIL import Image

from mucg_plugin.datasets.base import VIReIDDataset
from mucg_plugin.datasets.image_io import read_image
from mucg_plugin.utils.file_io import encode_csv
from mucg_plugin.utils.output_guard import Output
from mucg_plugin.visualization.html_pages import encode_data_url, write_page

MAX_PAGE_IMAGES = 20_000
_IMAGE_SIZE = (192, 96)


class PageItem(NamedTuple):
    """An infrared image to mark.

    Attributes:
        path: The image's path, relative to the data root.
        identities: The identities whose visible images are shown beside it.
        cells: Its row in the saved CSV file, without the last cell, which is the mark.
    """

    path: str
    identities: Sequence[str]
    cells: Sequence[str]


def write_marking_page(
    output: Output,
    template: str,
    dataset: VIReIDDataset,
    items: Sequence[PageItem],
    *,
    marks: Sequence[str],
    reference_count: int,
    csv_name: str,
    header: Sequence[str],
    trailing_rows: Sequence[Sequence[str]] = (),
    **values: Any,
) -> None:
    """Write a page that works offline, from a `template` that extends marking.html.

    Args:
        marks: The valid values of a row's last cell.
        reference_count: The maximum number of visible images to show per identity.
        csv_name: The file name under which the browser saves the marks.
        header: The first row of that file.
        trailing_rows: The rows after those of `items`.
        values: Further variables of `template`.
    """

    def encode_image(path: str) -> str:
        return encode_data_url(Image.fromarray(read_image(dataset.root / path, _IMAGE_SIZE)))

    def encode_item(item: PageItem) -> dict[str, Any]:
        image, row = encode_image(item.path), _encode_rows([item.cells]).removesuffix('\r\n')
        # Local pages share the browser's storage, so the key covers all that a mark depends on.
        key = hashlib.sha256(f'{template} {row} {image}'.encode()).hexdigest()[:24]
        return {**item._asdict(), 'cells': row, 'image': image, 'storageKey': f'mucg:{key}'}

    references = _select_references(dataset, reference_count)
    shown_identities = sorted({identity for item in items for identity in item.identities})
    # The mappings are lists of pairs, because a JavaScript object treats `__proto__` specially.
    page_data = {
        'items': [encode_item(item) for item in items],
        'references': [
            (identity, [encode_image(path) for path in references[identity]])
            for identity in shown_identities
        ],
        'rowEndings': [(mark, _encode_rows([('', mark)])) for mark in marks],
        'csvName': csv_name,
        'csvHeader': encode_csv([header]).decode(),  # with the byte-order mark
        'csvFooter': _encode_rows(trailing_rows),
    }
    write_page(output, template, page_data=page_data, **values)


def _select_references(dataset: VIReIDDataset, count: int) -> dict[str, list[str]]:
    """Return up to `count` visible images per identity, evenly spaced in path order.

    Images selected for their similarity to the infrared image would bias the user.
    """
    paths_by_identity = defaultdict(list)
    for record in dataset.visible_records:
        paths_by_identity[record.identity].append(record.path)
    return {
        identity: list(dict.fromkeys(paths[index * len(paths) // count] for index in range(count)))
        for identity, paths in paths_by_identity.items()
    }


def _encode_rows(rows: Sequence[Sequence[str]]) -> str:
    return encode_csv(rows).decode('utf-8-sig')
