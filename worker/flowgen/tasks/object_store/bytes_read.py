"""How far the reading of some files has got, for the progress line."""

import io
from typing import BinaryIO, cast


class BytesRead:
    """The files are read one after another."""

    def __init__(self) -> None:
        self.of_this_file = 0
        self._of_earlier_files = 0
        self._size = 0

    def __call__(self) -> int:
        # Some formats read a part twice.
        return self._of_earlier_files + min(self.of_this_file, self._size)

    def next_file(self, size: int) -> None:
        self._of_earlier_files += self._size
        self.of_this_file, self._size = 0, size

    def counting(self, file: BinaryIO) -> BinaryIO:
        self.of_this_file = 0
        return cast(BinaryIO, _Counted(file, self))


class _Counted(io.BufferedIOBase):
    def __init__(self, file: BinaryIO, count: BytesRead) -> None:
        self._file = file
        self._count = count

    def read(self, size: int | None = -1) -> bytes:
        content = self._file.read(-1 if size is None else size)
        self._count.of_this_file += len(content)
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def close(self) -> None:
        self._file.close()
        super().close()
