"""Normalization of identity names, and the names that do not denote a person."""

import re
import unicodedata

# The value for an infrared training image whose identity has no visible training images.
UNKNOWN_IDENTITY = 'stranger'

# Market-1501 and MARS label junk images -1 or 00-1, and distractors 0000. "Na" and "Nan" are names.
_RESERVED_IDENTITY = re.compile(
    r'-\d+(\.0)?|00-1|0000|NA|nan|NaN|<NA>|[-?]+|#[A-Z/0]+[!?]'
    rf'|(?i:#?n/a|none|null|unknown|unlabell?ed|junk|distractors?|{UNKNOWN_IDENTITY})'
)
_NUMBER_PADDING = re.compile(r"^'|(?<!\d)0+(?=\d)|(?<=\d)[.,]0+$")


def normalize_identity(name: str) -> str:
    """Return `name` in Unicode NFC, with each run of whitespace as one space."""
    return ' '.join(unicodedata.normalize('NFC', name).split())


def get_spelling_key(identity: str) -> str:
    """Return a key that is equal for `Anna` and `anna`, and for `7`, `007` and `7.0`."""
    characters = unicodedata.normalize('NFKC', identity).casefold()
    return _NUMBER_PADDING.sub(
        '', ''.join(c for c in characters if unicodedata.category(c) not in ('Cf', 'Zs'))
    )


def is_reserved_identity(identity: str) -> bool:
    """Return whether `identity` conventionally marks junk, distractors or a missing value."""
    return bool(_RESERVED_IDENTITY.fullmatch(identity))


def is_placeholder_identity(identity: str) -> bool:
    """Return whether an infrared training image with `identity` is unlabeled."""
    return not identity or (is_reserved_identity(identity) and identity.lower() != UNKNOWN_IDENTITY)
