"""What the cloud stores have in common, on fsspec."""

import datetime
import io
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

from fsspec.caching import BlockCache

from flowgen.errors import FlowgenError, PermanentError, TransientError, describe
from flowgen.tasks.object_store.client_options import SECRETS
from flowgen.tasks.object_store.locations import Location
from flowgen.tasks.object_store.stores.interface import Entry, Exists, Store

# A cached listing would hide what others have written since.
UNCACHED = {"use_listings_cache": False, "skip_instance_cache": True}
_BLOCK_BYTES = 4 * 2**20
_BLOCKS_KEPT = 16
_COPY_SECONDS = 600
_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)


class RemoteStore(Store):
    def __init__(self, files: Any, options: Mapping[str, str]) -> None:
        self.files = files
        self.refused = False  # the login was refused, so the next attempt should make a new client
        self._secrets = [options[name] for name in SECRETS if name in options]

    def status_of(self, error: Exception) -> int | None:
        """The HTTP status behind one of the library's errors."""
        raise NotImplementedError

    def probe(self, bucket: str) -> None:
        """One cheap request that needs the bucket and a valid login."""
        raise NotImplementedError

    def stored_range(self, path: str, start: int, end: int) -> bytes:
        """Neither the service nor the client may unpack it: sizes and offsets are those of the stored bytes."""
        raise NotImplementedError

    def reach(self, location: Location) -> None:
        try:
            with self._explained(location.with_key("")):
                self.probe(_bucket(location))
        except PermanentError as error:
            raise TransientError(str(error)) from None  # the bucket may be about to be made

    def stat(self, location: Location) -> Entry | None:
        with self._explained(location), suppress(FileNotFoundError):
            found = self.files.info(_path(location))
            return _entry(location, found) if _is_file(found) else None
        return None

    def entries(self, folder: Location, recursive: bool) -> Iterator[Entry]:
        path, found = _path(folder).rstrip("/"), []
        with self._explained(folder), suppress(FileNotFoundError):
            found = self.files.find(path, detail=True).values() if recursive else self.files.ls(path, detail=True)
        for item in found:
            if _is_file(item) and item["name"].startswith(f"{path}/"):
                yield _entry(folder.with_key(item["name"].partition("/")[2]), item)

    def open(self, entry: Entry) -> BinaryIO:
        def fetch(start: int, end: int) -> bytes:
            if start >= entry.size:
                return b""
            end = min(end, entry.size)
            try:
                with self._explained(entry.location):
                    content = self.stored_range(_path(entry.location), start, end)
            finally:
                if not entry.is_version_of(self.stat(entry.location)):
                    raise TransientError(f"{entry.location} changed while it was read")
            if len(content) != end - start:
                raise TransientError(
                    f"{entry.location}: asked for {end - start:,} bytes and got {len(content):,}; "
                    "the store, or a proxy before it, cuts or re-encodes the object"
                )
            return content

        return cast(BinaryIO, _Ranges(BlockCache(_BLOCK_BYTES, fetch, entry.size, _BLOCKS_KEPT)))

    def put(self, location: Location, content: bytes, replace: bool) -> str | None:
        with self._explained(location):
            answer = self.files.pipe_file(_path(location), content, mode="overwrite" if replace else "create")
        return _e_tag(answer) if isinstance(answer, dict) else None

    def upload(self, path: str, location: Location) -> None:
        with self._explained(location):
            self.files.put_file(path, _path(location))

    def copy(self, entry: Entry, target: Location) -> None:
        with self._explained(target):
            self.files.cp_file(_path(entry.location), _path(target))
        # Azure answers before it has copied.
        deadline = time.monotonic() + _COPY_SECONDS
        while (copied := self.stat(target)) is None or copied.size != entry.size:
            if time.monotonic() > deadline or not entry.is_version_of(self.stat(entry.location)):
                raise TransientError(f"the copy at {target} does not have the size of {entry.location}")
            time.sleep(1)

    def delete(self, location: Location) -> None:
        with self._explained(location), suppress(FileNotFoundError):
            self.files.rm_file(_path(location))

    @contextmanager
    def _explained(self, location: Location) -> Iterator[None]:
        try:
            yield
        except (FlowgenError, MemoryError):
            raise
        except Exception as error:  # each library has errors of its own for the network and the login
            status = self.status_of(error)
            if isinstance(error, FileExistsError) or status == 412:
                raise Exists(f"{location} exists") from None
            if isinstance(error, FileNotFoundError) or status == 404:
                raise PermanentError(f"{location}: there is no such file or bucket", status=status) from None
            cause = describe(error)
            for secret in self._secrets:
                cause = cause.replace(secret.lstrip("?"), "…")
            self.refused |= status in (401, 403) or isinstance(error, PermissionError)
            lasting = status is not None and 400 <= status < 500 and status not in (401, 403, 408, 409, 429)
            kind = PermanentError if lasting and not self.refused else TransientError
            raise kind(f"{location}: {' '.join(cause.splitlines()[:2])[:500]}", status=status) from None


class _Ranges(io.BufferedIOBase):
    def __init__(self, blocks: BlockCache) -> None:
        self._blocks = blocks
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        end = self._blocks.size if size is None or size < 0 else min(self._position + size, self._blocks.size)
        content: bytes = self._blocks._fetch(self._position, end)
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._blocks.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._blocks._fetch_block_cached.cache_clear()  # a cycle would keep the blocks until it is collected
        super().close()


def _bucket(location: Location) -> str:
    return location.bucket.partition("@")[0]


def _path(location: Location) -> str:
    return f"{_bucket(location)}/{location.key}"


def _is_file(item: Mapping[str, Any]) -> bool:
    return bool(item["type"] == "file" and not item["name"].endswith("/"))


def _e_tag(item: Mapping[str, Any]) -> str | None:
    return str(item.get("ETag") or item.get("etag") or "").strip('"') or None


def _entry(location: Location, item: Mapping[str, Any]) -> Entry:
    modified = item.get("LastModified") or item.get("last_modified") or item.get("mtime") or _EPOCH
    encoding = item.get("contentEncoding") or item.get("content_settings", {}).get("content_encoding") or ""
    return Entry(location, item["size"], modified.astimezone(datetime.UTC), _e_tag(item), encoding)
