"""The file that a reader takes its bytes or its text from."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import BinaryIO, TextIO, cast

import webencodings

from flowgen.errors import PermanentError
from flowgen.tasks.object_store.formats import signatures

MIB = 1024 * 1024
MAX_ROW_CHARACTERS = 32 * MIB
# A batch of very wide rows is cut short of `batch_size` once it passes this.
MAX_BATCH_BYTES = 128 * MIB
MAX_WHOLE_BYTES = 128 * MIB
BYTE_ORDER_MARK = "\ufeff"
# Half of a character, which no valid text holds.
_BAD_BYTE, _MARK_BAD_BYTES = "\udc00", "flowgen.mark"
codecs.register_error(_MARK_BAD_BYTES, lambda error: (_BAD_BYTE, cast(UnicodeDecodeError, error).end))
# What Windows saves under the name of a smaller encoding.
_LIKELY_INSTEAD = {
    "utf-8": "windows-1252",
    "shift_jis": "cp932",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "euc_kr": "cp949",
}

Opener = Callable[[], AbstractContextManager[BinaryIO]]


class Watched(io.BufferedIOBase):
    """Remembers a failure of the store, which is worth a retry. Libraries report damaged data with the same types."""

    def __init__(self, file: BinaryIO, failures: list[Exception]) -> None:
        self._file = file
        self._failures = failures

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        with watching(self._failures):
            return self._file.read(-1 if size is None else size)

    def read1(self, size: int = -1) -> bytes:
        return self.read(size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return self._file.tell()

    def tell(self) -> int:
        return self._file.tell()


@contextmanager
def watching(failures: list[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failures.append(error)
        raise


def whole(file: BinaryIO, limit: float | None, advice: str) -> bytes:
    """All of a file that becomes one event. Reading stops at the limit, however far a packed file would grow."""
    limit = limit or MAX_WHOLE_BYTES
    content = io.BytesIO()
    while part := file.read(4 * MIB):
        if content.tell() + len(part) > limit:
            raise PermanentError(
                f"it is over {size_text(limit)}, the limit for one event. Raise `max_unpacked_bytes`, or {advice}"
            )
        content.write(part)
    return content.getvalue()


def size_text(size: float) -> str:
    units = (("GiB", 1024 * MIB), ("MiB", MIB), ("KiB", 1024), ("bytes", 1))
    return next(f"{int(size) // unit:,} {name}" for name, unit in units if not size % unit)


def buffered(file: BinaryIO) -> io.BufferedReader:
    """A file whose first bytes can be looked at without a second request to the store."""
    return io.BufferedReader(cast(io.RawIOBase, file))


@contextmanager
def as_text(file: BinaryIO, encoding: str) -> Iterator[TextIO]:
    """A byte-order mark wins over `encoding`, and may stay in the text."""
    content = buffered(file)
    head = content.peek()[: signatures.LENGTH]
    signatures.refuse_other_than(None, head)
    codec = codecs.lookup(encoding)
    if not codec.name.startswith("utf-32"):  # the web has no UTF-32, whose mark begins like that of UTF-16
        codec = webencodings.decode(head[:3], webencodings.Encoding(encoding, codec), "ignore")[1].codec_info
    if codec.name in ("utf-16", "utf-32") and head and not head.lstrip(b"\0").startswith((b"\xff\xfe", b"\xfe\xff")):
        raise PermanentError(f"it has no byte-order mark. Set `encoding: {_wide_encoding(head)}` if it was saved so")
    # Text in a wider encoding is often valid in a narrower one, with NULs between its characters.
    start = head.decode(codec.name, "ignore")[:4]
    if "\0" in start:
        raise PermanentError(f"it is not {codec.name} text. Set `encoding: {_wide_encoding(head)}` if it was saved so")
    with io.TextIOWrapper(content, codec.name, newline="") as text:
        try:
            yield text
        except UnicodeDecodeError as error:
            raise PermanentError(f"line {_line_of_bad_byte(text)}: {_not_text(codec.name, error)}") from None


def _line_of_bad_byte(text: io.TextIOWrapper) -> int:
    """Reads the file again, since text is decoded well ahead of the line that a reader is at."""
    text.seek(0)
    text.reconfigure(errors=_MARK_BAD_BYTES, newline=None)
    line = 1
    while part := text.read(MIB):
        good, bad, _ = part.partition(_BAD_BYTE)
        line += good.count("\n")
        if bad:
            break
    return line


def _wide_encoding(head: bytes) -> str:
    return ("utf-32" if bytes(2) in head[:4] else "utf-16") + ("-le" if head[0] else "-be")


def _not_text(encoding: str, error: UnicodeDecodeError) -> str:
    if error.reason in ("unexpected end of data", "truncated data", "incomplete multibyte sequence"):
        cause = f"it ends in the middle of a character, so it is cut short or is not {encoding} text"
    else:
        cause = f"it is not {encoding} text at {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
    if encoding.startswith(("utf-16", "utf-32")):
        return cause
    example = _LIKELY_INSTEAD.get(encoding, "utf-8")
    return f"{cause}. If it was saved in another encoding, such as {example}, set `encoding`"


def start_of(text: str) -> str:
    """The first text of a file, without its byte-order mark."""
    return text.removeprefix(BYTE_ORDER_MARK)


def whole_lines(text: TextIO, characters: int) -> str:
    return text.read(characters) + text.readline(MAX_ROW_CHARACTERS + 1)


def excerpt(text: str) -> str:
    return repr(text[:40]) + ("..." if len(text) > 40 else "")
