"""What the operations ask of a store. Every method blocks, and raises only `PermanentError` or `TransientError`."""

import base64
import datetime
import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from fsspec.utils import glob_translate

from flowgen.errors import PermanentError
from flowgen.tasks.object_store.locations import Location

MAX_LISTED = 1_000_000
_CHUNK_BYTES = 4 * 2**20


class Entry(NamedTuple):
    location: Location
    size: int
    modified: datetime.datetime
    e_tag: str | None
    encoding: str = ""  # ask `Store.encoding_of`, since not every listing has it

    def version(self) -> str:
        """Eleven characters that stand for this content under this key. They are stored, and are part of ids."""
        facts = f"{self.location.bucket}/{self.location.key}\0{self.size}\0{self.e_tag or self.modified.timestamp()}"
        digest = hashlib.blake2b(facts.encode(errors="surrogateescape"), digest_size=8).digest()
        return base64.urlsafe_b64encode(digest).decode().rstrip("=")

    def is_version_of(self, other: "Entry | None") -> bool:
        if other is None or self.size != other.size:
            return False
        return self.e_tag == other.e_tag if self.e_tag else self.modified == other.modified


class Store(ABC):
    def reach(self, location: Location) -> None:  # noqa: B027
        """Checks the login and the bucket, as far as the login's rights allow."""

    @abstractmethod
    def stat(self, location: Location) -> Entry | None:
        """None for a folder too."""

    @abstractmethod
    def entries(self, folder: Location, recursive: bool) -> Iterator[Entry]: ...

    @abstractmethod
    def open(self, entry: Entry) -> BinaryIO:
        """The bytes as they are stored. Reading fails rather than give fewer, or those of another version."""

    def encoding_of(self, entry: Entry) -> str:
        """The object's Content-Encoding."""
        return entry.encoding

    @abstractmethod
    def put(self, location: Location, content: bytes, replace: bool) -> str | None:
        """All or nothing. Returns the ETag. Raises `Exists` if there is a file that it may not replace."""

    @abstractmethod
    def upload(self, path: str, location: Location) -> None:
        """Like `put`, from a local file."""

    @abstractmethod
    def copy(self, entry: Entry, target: Location) -> None: ...

    @abstractmethod
    def delete(self, location: Location) -> None:
        """A file that is already gone is no error."""

    def find(self, where: Location, recursive: bool = False) -> list[Entry]:
        """The files that a glob matches, or those in a folder, sorted by key."""
        if where.pattern is None:
            found = self.entries(where, recursive)
        else:
            base = where.fixed_folder
            deep = "/" in where.key[len(base) + 1 :] or "**" in where.pattern
            pattern = f"{where.pattern}/*" if where.pattern.endswith("**") else where.pattern
            try:
                matches = re.compile(glob_translate(pattern)).match
            except (ValueError, re.error) as error:
                raise PermanentError(f"{where} is not a valid glob: {error}") from None
            # A name such as report[1].csv means itself too.
            found = (
                entry
                for entry in self.entries(where.with_key(base), deep)
                if matches(entry.location.key) or entry.location.key == where.key
            )
        entries = []
        for entry in found:
            entries.append(entry)
            if len(entries) > MAX_LISTED:
                raise PermanentError(f"{where} has more than {MAX_LISTED:,} files; name a narrower path")
        return sorted(entries, key=lambda entry: entry.location.key)


class Exists(PermanentError):
    pass


def same_content(one: BinaryIO, other: BinaryIO) -> bool:
    with one, other:
        while (chunk := one.read(_CHUNK_BYTES)) == other.read(_CHUNK_BYTES):
            if not chunk:
                return True
    return False
