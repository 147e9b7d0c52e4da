"""The images that a command reads, and their grouping into identities or tracklets."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mucg_plugin.apis.inference_inputs import Crop
from mucg_plugin.apis.mot_boxes import read_boxes


class GroupedImage(NamedTuple):
    """An image file or a crop of a frame, and the name of its group, or ''."""

    source: str | Crop
    group: str


def group_images(root: str, paths: Sequence[str], boxes: str | None = None) -> list[GroupedImage]:
    """Group the images `paths` of `root` by its subdirectories, or their `boxes` by track.

    A track is named `<sequence>/<track ID>`, since each sequence numbers its own tracks.
    """
    if boxes:
        directory = Path(root).resolve()
        sequence = directory.parent.name if directory.name == 'img1' else directory.name
        return [
            GroupedImage(crop, f'{sequence}/{track_id}' if track_id >= 0 else '')
            for crop, track_id in read_boxes(Path(boxes), paths)
        ]
    parts = (Path(path).relative_to(root).parts for path in paths)
    return [
        GroupedImage(path, names[0] if len(names) > 1 else '')
        for path, names in zip(paths, parts, strict=True)
    ]
