"""Input size limits. docs/performance.md lists the time and memory used at these limits."""

from mucg_plugin.utils.errors import MUCGError

MAX_IMAGES = 2_000_000
MAX_IDENTITIES = 20_000
MAX_PIXELS = 50_000_000
# Labeling allocates two (infrared images, identities) float32 matrices: 8 GB at the limit.
MAX_LABELING_CELLS = 1_000_000_000
# Infrared training images. MUCG+ holds about 70 kB of features for each.
MAX_DESCRIPTOR_IMAGES = 250_000


def check_limit(count: int, limit: int, item_name: str) -> None:
    """Raise `MUCGError` if `count` exceeds `limit`. `item_name` is a plural noun."""
    if count > limit:
        raise MUCGError(f'Too many {item_name}: {count:,}, and the limit is {limit:,}.')
