"""Finds the rows that spoil a conversion, by halving."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from flowgen.errors import PermanentError

Converted = TypeVar("Converted")


def sift(
    convert: Callable[[int, int], Converted], start: int, end: int, refuse: Callable[[int, PermanentError], None]
) -> Iterator[Converted]:
    """Converts the runs of good rows, in order, and gives `refuse` the index of each other row."""
    try:
        converted = convert(start, end)
    except PermanentError as error:
        if end - start == 1:
            refuse(start, error)
            return
    else:
        yield converted
        return
    middle = (start + end) // 2
    yield from sift(convert, start, middle, refuse)
    yield from sift(convert, middle, end, refuse)
