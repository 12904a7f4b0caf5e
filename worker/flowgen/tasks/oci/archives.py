"""Reads a tar layer as a stream. Each entry's declared size is checked before its content is unpacked."""

import gzip
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple, Self

from flowgen.errors import PermanentError
from flowgen.tasks.syncing.snapshots import MAX_ENTRIES, Snapshot, Stored, relative_path

# tarfile reads long names and extended headers whole, at whatever size they declare.
_MAX_HEADER_BYTES = 2**20
MAX_OVERHEAD_BYTES = 2048 * MAX_ENTRIES
_COMPRESSIONS = {
    "gzip": ("+gzip", ".tar.gzip"),
    "zstd": ("tar+zstd", ".tar.zstd"),
    "none": (".tar", "+tar"),
}


class Entry(NamedTuple):
    path: str
    content: Stored | None  # None for anything but a regular file
    is_folder: bool = False


def compression_of(media_type: str) -> str | None:
    """None when the layer is no archive."""
    return next((name for name, endings in _COMPRESSIONS.items() if media_type.endswith(endings)), None)


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a damaged header for the end of the archive, which would drop the files after it."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ in ("EOFHeaderError", "EmptyHeaderError"):
                raise
            raise tarfile.ReadError(str(error)) from None


class Archives:
    """Unpacks the layers of one artifact, which share a limit on all that is not file content."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._stream: Any = None
        self._left_for_entry = 0
        self._left = MAX_OVERHEAD_BYTES

    def entries(self, blob: IO[bytes], compression: str, digest: str) -> list[Entry]:
        blob.seek(0)
        try:
            self._stream = _decompressed(blob, compression)
            return list(self._unpack())
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, RecursionError, ValueError) as error:
            raise PermanentError(f"the layer {digest} is not the archive that its media type says: {error}") from None

    def read(self, size: int) -> bytes:
        """What tarfile reads through."""
        try:
            data: bytes = self._stream.read(size)
        except OSError as error:
            if error.errno is None:  # the decompressor's, not the disk's
                raise tarfile.ReadError(str(error)) from None
            raise
        self._left -= len(data)
        self._left_for_entry -= len(data)
        if min(self._left, self._left_for_entry) < 0:
            raise PermanentError("the archive's headers are too large: over 1 MiB for an entry, or 200 MB in all")
        return data

    def _unpack(self) -> Iterator[Entry]:
        self._left_for_entry = _MAX_HEADER_BYTES
        stream: Any = self
        with tarfile.open(
            fileobj=stream, mode="r|", tarinfo=_StrictHeader, encoding="utf-8", errors="backslashreplace"
        ) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                self._snapshot.count_entry()
                if member.size < 0 or len(archive.pax_headers) > 100:
                    raise tarfile.ReadError("invalid header")
                path, content = relative_path(member.name), None
                if member.isreg():
                    self._snapshot.admit(path, member.size)
                    self._left += member.size
                    self._left_for_entry = member.size + _MAX_HEADER_BYTES
                    file = archive.extractfile(member)
                    content = self._snapshot.store(file.read() if file else b"")
                self._left_for_entry = _MAX_HEADER_BYTES
                if path:
                    yield Entry(path, content, member.isdir())
        # tarfile stops at the archive's end mark, before the compressed stream's own end and checksum.
        self._left_for_entry = _MAX_HEADER_BYTES
        self.read(_MAX_HEADER_BYTES)


def _decompressed(blob: IO[bytes], compression: str) -> Any:
    if compression == "zstd":
        import pyarrow

        return pyarrow.CompressedInputStream(pyarrow.PythonFile(blob, "r"), "zstd")
    return gzip.GzipFile(fileobj=blob, mode="rb") if compression == "gzip" else blob
