"""What can be wrong with a file's content, as opposed to its store."""

from collections.abc import Callable
from typing import TypeAlias

from flowgen.errors import PermanentError

# Is given the line, the text and the error of a row that is left out. Where there is none, that row fails the file.
SetAside: TypeAlias = Callable[[int, str, str], None]


class Unreadable(PermanentError):
    """This version of the file cannot be parsed with these options."""
