"""A lock that the operating system frees when its process ends, however it ends."""

import fcntl
import io
import os
import weakref
from pathlib import Path

from flowgen.errors import PermanentError, is_shortage

_open_files: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


class FileLock:
    def __init__(self, path: Path) -> None:
        self.inode = 0  # tells this lock file from one that had its name before
        self._path = path
        self._file: io.FileIO | None = None

    def take(self) -> bool:
        """Never waits. Returns whether the lock is now held through this object."""
        if self._file and self._path.exists() and self._path.stat().st_ino == self.inode:
            return True
        self.free()
        try:
            self._path.parent.mkdir(exist_ok=True)
            self._file = io.FileIO(self._path, "a")
            _open_files.add(self._file)
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.free()
            if isinstance(error, BlockingIOError):
                return False
            if is_shortage(error):
                raise
            raise PermanentError(f"cannot lock {self._path}: {error.strerror}") from None
        self.inode = os.fstat(self._file.fileno()).st_ino
        return True

    def free(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


def _close_in_child() -> None:
    """A forked child shares the lock, and would keep it after its parent is killed."""
    for file in list(_open_files):
        file.close()


os.register_at_fork(after_in_child=_close_in_child)
