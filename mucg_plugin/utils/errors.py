"""User-facing exceptions and their helpers."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real


class MUCGError(Exception):
    """User-facing error: invalid data, incompatible weights or a non-finite loss.

    The CLI prints it without a traceback.
    """


class CollectiveError(MUCGError):
    """An error that every rank raises at the same point, so that only rank 0 needs to print it."""


def require_positive(**options: object) -> None:
    """Raise `MUCGError` unless each keyword argument is a positive number or None."""
    for name, value in options.items():
        if value is not None and not (isinstance(value, int | float) and value > 0):
            raise MUCGError(f'{name} must be a positive number, not {value!r}.')


def require_in_range(minimum: float, maximum: float = math.inf, /, **options: object) -> None:
    """Raise `MUCGError` unless each keyword argument is a finite number within the limits."""
    limits = f'of at least {minimum}' if maximum == math.inf else f'from {minimum} to {maximum}'
    for name, value in options.items():
        if not (
            isinstance(value, Real) and minimum <= float(value) <= maximum and value < math.inf
        ):
            raise MUCGError(f'{name} must be a finite number {limits}, not {value!r}.')


def require_integer(minimum: int, /, **options: object) -> None:
    """Raise `MUCGError` unless each keyword argument is an integer of at least `minimum`."""
    for name, value in options.items():
        if not (isinstance(value, Integral) and int(value) >= minimum):
            raise MUCGError(f'{name} must be an integer of at least {minimum}, not {value!r}.')


def require_known_names(key: str, options: Iterable[str], names: Collection[str]) -> None:
    """Raise `MUCGError` if `options`, the dict at `key`, has a key that is not in `names`."""
    for name in options:
        if name not in names:
            raise MUCGError(f'{key}.{name} is unknown; the options are {", ".join(names)}.')


def get_error_summary(error: BaseException) -> str:
    """Return the first line of the error message, or the type name if the message is empty."""
    return str(error).strip().partition('\n')[0] or type(error).__name__
