"""The files of one commit or artifact, checked against the limits and set aside before any is emitted.

They lie end to end in one temporary file that has no name, so a file's path is never used on the disk.
"""

import os
from typing import IO, NamedTuple

from flowgen.errors import PermanentError

MAX_ENTRIES = 100_000
MAX_PATH_LENGTH = 4096


class Stored(NamedTuple):
    offset: int
    size: int


class File(NamedTuple):
    path: str
    content: Stored
    facts: dict[str, str]


class Snapshot:
    def __init__(self, spool: IO[bytes], max_file_size: int, max_total_size: int) -> None:
        self.files: list[File] = []
        self.max_file_size = max_file_size
        self.max_total_size = max_total_size
        self._spool = spool
        self._total = 0
        self._entries = 0

    def count_entry(self) -> None:
        self._entries += 1
        if self._entries > MAX_ENTRIES:
            raise PermanentError(f"there are more than {MAX_ENTRIES:,} files, folders and links")

    def admit(self, path: str, size: int) -> None:
        """Call it with a file's declared size, before its content is read."""
        if size > self.max_file_size:
            raise PermanentError(f"{path[:200]!r} has {size:,} bytes, more than max_file_size ({self.max_file_size:,})")
        self._total += size
        if self._total > self.max_total_size:
            raise PermanentError(f"the files together are larger than max_total_size ({self.max_total_size:,} bytes)")

    def store(self, content: bytes) -> Stored:
        offset = self._spool.tell()
        self._spool.write(content)
        return Stored(offset, len(content))

    def read(self, stored: Stored) -> bytes:
        self._spool.flush()
        return os.pread(self._spool.fileno(), stored.size, stored.offset)


def relative_path(name: str) -> str:
    """`name` without empty and `.` steps. Later tasks may write to this path, so one that leads upwards is refused."""
    if len(name) > MAX_PATH_LENGTH:
        raise PermanentError(f"the path {name[:200]!r} is longer than {MAX_PATH_LENGTH:,} characters")
    if ".." in name.replace("\\", "/").split("/") or "\0" in name:
        raise PermanentError(f"the path {name[:200]!r} leads outside its folder")
    return "/".join(step for step in name.split("/") if step not in ("", "."))
