"""`--env-file`: puts the variables of files into this process's environment, where everything else reads them."""

import io
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from dotenv.parser import parse_stream

from flowgen import environment
from flowgen.errors import PermanentError

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_MOST_BYTES = 2**20

_from_files: dict[str, str] = {}


def read(files: Iterable[Path]) -> dict[str, str]:
    """A later line wins, and so does a later file."""
    return {name: value for file in files for name, value in _variables_in(file)}


def apply(variables: dict[str, str]) -> dict[str, str]:
    """Replaces the variables that came from files before, and returns those. Any other variable keeps its value."""
    before = dict(_from_files)
    _from_files.clear()
    _from_files.update({name: value for name, value in variables.items() if name in before or name not in os.environ})
    for name in before.keys() - _from_files.keys():
        os.environ.pop(name, None)
    os.environ.update(_from_files)
    time.tzset()  # the C library read TZ when the process started
    return before


def override(variables: dict[str, str]) -> None:
    """Sets variables for good, so that reading the files again does not replace them."""
    for name in variables:
        _from_files.pop(name, None)
    os.environ.update(variables)


def _variables_in(file: Path) -> Iterator[tuple[str, str]]:
    # `dotenv_values` would skip a malformed line, and would expand the ${...} in a password.
    for found in parse_stream(io.StringIO(_text_of(file), newline=None)):
        if found.key is None and not found.error:  # a comment
            continue
        if found.key is None or found.value is None or not _NAME.fullmatch(found.key) or "\0" in found.value:
            written = found.original.string
            line = found.original.line + written.removesuffix(written.lstrip()).count("\n")
            # The line is not quoted, since it may be a secret.
            raise PermanentError(f"{file}:{line}: this line is not NAME=value. Check its name, its = and its quotes")
        yield found.key, environment.as_held(found.value)


def _text_of(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            content = opened.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise PermanentError(f"{file}: an env file may hold at most 1 MiB")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise PermanentError(f"cannot read the env file {file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PermanentError(f"{file}:{line}: this is not UTF-8 text. Save the file as UTF-8") from None
