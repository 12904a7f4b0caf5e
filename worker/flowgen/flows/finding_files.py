"""Finds flow files, and gives each the identity that keys its state."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from flowgen.flows.documents import MAX_FILE_BYTES

_SUFFIXES = (".yaml", ".yml", ".json")
_TELLING_WORD = re.compile(rb"""(?:flow|tasks)["']?\s*:|Flow\b|flowgen\.io/|ConfigMap""")


class FlowFile(NamedTuple):
    path: Path
    identity: str  # its path below the folder that was named, without the extension
    named: bool  # named itself, rather than met in a folder


def find_files(path: Path) -> Iterator[FlowFile]:
    if "*" in str(path):
        root = Path(*itertools.takewhile(lambda part: "*" not in part, path.parts))
        matches = root.glob(str(path.relative_to(root)))
        yield from _below(root, (file for match in matches for file in (_walk(match) if match.is_dir() else [match])))
    elif path.is_dir():
        yield from _below(path, _walk(path))
    else:
        yield FlowFile(path, path.stem, named=True)


def is_test_file(path: Path) -> bool:
    return path.name.lower().endswith((".test.yaml", ".test.yml"))


def may_hold_a_flow(path: Path) -> bool:
    """Or a Flow's ConfigMap. It goes by words alone, so that a flow with broken YAML still counts."""
    try:
        with path.open("rb") as file:
            return _TELLING_WORD.search(file.read(MAX_FILE_BYTES).replace(b"\0", b"")) is not None  # UTF-16 too
    except OSError:
        return True  # loading it reports why


def _walk(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            yield entry
        elif (entry / "pyvenv.cfg").exists():  # a virtual environment holds our templates
            continue
        elif not (entry.is_symlink() and folder.resolve().is_relative_to(entry.resolve())):  # a link back up
            yield from _walk(entry)


def _below(root: Path, files: Iterator[Path]) -> Iterator[FlowFile]:
    for file in sorted(set(files)):
        relative = file.relative_to(root)
        if file.suffix.lower() in _SUFFIXES and not any(part.startswith(".") for part in relative.parts):
            yield FlowFile(file, relative.with_suffix("").as_posix(), named=False)
