"""`mucg index` and `mucg remove-identity`."""

from collections.abc import Sequence

from mucg_plugin.apis.image_sets import group_images
from mucg_plugin.apis.inference_inputs import list_inputs
from mucg_plugin.apis.inferencer import VIReIDInferencer
from mucg_plugin.gallery.storage import GalleryFile


def index_images(
    checkpoint: str,
    inputs: str,
    modality: str,
    out: str,
    identity: str | None = None,
    boxes: str | None = None,
) -> None:
    """Add the images `inputs`, or their `boxes`, to the gallery file `out`.

    An image has the given `identity`, or else that of its subdirectory or track.

    Raises:
        MUCGError: If an input is invalid, or `out` is not a gallery of this model and `modality`.
    """
    images = group_images(inputs, [str(path) for path in list_inputs(inputs)], boxes)
    identities = [identity or image.group for image in images]
    written_count = VIReIDInferencer(checkpoint).extend_gallery(
        out, [image.source for image in images], modality, identities=identities
    )
    image_count, calibration = GalleryFile(out).read_summary()
    names = sorted(set(identities) - {''})
    print(
        f'Indexed {written_count:,} images, and skipped {len(images) - written_count:,} that were '
        f'already stored. {out} has {image_count:,} images.\n'
        f'Identities of the inputs: {len(names):,}' + (f', such as {names[0]!r}.' if names else '.')
    )
    if calibration and calibration.added_count:
        print(calibration.describe_additions())


def remove_identities(gallery: str, identities: Sequence[str]) -> None:
    """Erase the entries of `identities` from the gallery file.

    Raises:
        MUCGError: If `gallery` is invalid, or lacks one of `identities`.
    """
    removed_count = GalleryFile(gallery).remove_identities(identities)
    print(f'Removed {removed_count:,} images from {gallery}.')
