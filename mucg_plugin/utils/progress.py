"""Progress bars."""

from collections.abc import Iterable

from mmengine.dist import is_main_process
from tqdm import tqdm


def track_progress[T](items: Iterable[T], description: str) -> Iterable[T]:
    """Wrap `items` in a progress bar that appears after 5 seconds, on rank 0 only."""
    return tqdm(
        items, description, leave=False, delay=5, mininterval=2, disable=not is_main_process()
    )
