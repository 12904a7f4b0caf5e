"""Local folders. A file is written under another name, flushed to the disk, and only then given its own."""

import datetime
import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from flowgen.errors import PermanentError, TransientError
from flowgen.tasks.object_store.locations import Location
from flowgen.tasks.object_store.stores.interface import Entry, Exists, Store

_DRAFT = ".flowgen-draft-"
_NO_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)  # it has just left, or is a link that leads nowhere
_LASTING = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP, errno.EROFS)


class LocalStore(Store):
    def stat(self, location: Location) -> Entry | None:
        with _explained(location), suppress(FileNotFoundError, NotADirectoryError):
            return _entry(location, _path(location).stat())
        return None

    def entries(self, folder: Location, recursive: bool) -> Iterator[Entry]:
        pending = [folder]
        while pending:
            here = pending.pop()
            with _explained(here), suppress(FileNotFoundError, NotADirectoryError), os.scandir(_path(here)) as items:
                for item in items:
                    location = here.with_key(f"{here.key}/{item.name}".lstrip("/"))
                    if item.is_dir(follow_symlinks=False):
                        pending += [location] * recursive
                    elif not item.name.startswith(_DRAFT) and (entry := self._listed(item, location)):
                        yield entry

    def _listed(self, item: os.DirEntry[str], location: Location) -> Entry | None:
        # Its folder has been checked, so only a link can lead out. The check costs far more than the listing.
        if item.is_symlink() and _escapes(location):
            return None
        try:
            return _entry(location, item.stat())
        except OSError as error:
            if error.errno in _NO_FILE:
                return None
            raise

    def open(self, entry: Entry) -> BinaryIO:
        with _explained(entry.location):
            file = _path(entry.location).open("rb")
        if _e_tag(os.fstat(file.fileno())) != entry.e_tag:
            file.close()
            raise TransientError(f"{entry.location} changed while it was read")
        return file

    def put(self, location: Location, content: bytes, replace: bool) -> str | None:
        with _publishing(location, replace) as draft:
            draft.write_bytes(content)
            return _e_tag(draft.stat())

    def upload(self, path: str, location: Location) -> None:
        with _publishing(location, replace=True) as draft:
            shutil.copyfile(path, draft)

    def copy(self, entry: Entry, target: Location) -> None:
        source = _path(entry.location).resolve()
        if source == _path(target).resolve():
            raise PermanentError(f"{entry.location} and {target} are the same file")
        with _publishing(target, replace=True) as draft:
            try:
                draft.hardlink_to(source)
            except OSError:  # another disk
                shutil.copyfile(source, draft)

    def delete(self, location: Location) -> None:
        with _explained(location):
            _path(location).unlink(missing_ok=True)


def _entry(location: Location, found: os.stat_result) -> Entry | None:
    if not stat.S_ISREG(found.st_mode):
        return None
    return Entry(location, found.st_size, datetime.datetime.fromtimestamp(found.st_mtime, datetime.UTC), _e_tag(found))


def _escapes(location: Location) -> bool:
    if (root := location.root) is None:
        return False
    real = os.path.realpath(f"/{location.key}")
    # A real path that lies in the folder as it is written shows that the folder is no link.
    return not real.startswith(f"/{root}/") and not Path(real).is_relative_to(Path("/", root).resolve())


def _path(location: Location) -> Path:
    if _escapes(location):
        raise PermanentError(f"{location} is a link that leads out of /{location.root}")
    return Path("/", location.key)


def _e_tag(found: os.stat_result) -> str:
    return f"{found.st_ino:x}-{found.st_mtime_ns:x}-{found.st_size:x}"


@contextmanager
def _publishing(location: Location, replace: bool) -> Iterator[Path]:
    path = _path(location)
    draft = path.with_name(_DRAFT + secrets.token_hex(8))
    with _explained(location):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            _flush(draft)
            if not replace:
                try:
                    path.hardlink_to(draft)
                except FileExistsError:
                    raise Exists(f"{location} exists") from None
                except OSError:  # a file system with no hard links
                    replace = True
            if replace:
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _flush(path.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _explained(location: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        lasting = error.errno in _LASTING or isinstance(error, PermissionError)
        raise (PermanentError if lasting else TransientError)(f"{location}: {error.strerror}") from None
