"""The source `jsonl_tail`."""

import asyncio
import hashlib
from pathlib import Path
from typing import NamedTuple

from flowgen.api import (
    Bytes,
    Duration,
    Inlet,
    Json,
    Payload,
    PermanentError,
    RedeliveringConfig,
    Source,
    TransientError,
    option,
    required,
)

_BYTES_AT_ONCE = 64 * 1024


class TailConfig(RedeliveringConfig):
    """Emits each line of a JSON Lines file, and goes on after a restart where it left off."""

    runs_once = True

    path: str = required("The file. It need not exist yet.", min_length=1)
    follow: bool = option(True, "Wait for more lines at the end of the file, instead of finishing.")
    poll_interval: Duration = option("250ms", "The wait before it looks for lines again.", gt=0)


class Position(NamedTuple):
    file: str  # a hash of the first line, which tells a file from the one that it replaced
    offset: int


class Tail(Source[TailConfig]):
    tells_connection = True

    async def run(self, inlet: Inlet) -> None:
        cursor = await inlet.cursors.open()
        stream = inlet.open_stream(self.config.path, cursor.move)
        position = Position(*cursor.position or ("", 0))
        try:
            while True:
                start, lines = await asyncio.to_thread(self._read, position)
                self.connected()
                if start.offset < position.offset:
                    self.context.report_gap(f"{self.config.path} was replaced or cut, so it is read from its start")
                position = start
                for line in lines:
                    position = Position(position.file, position.offset + len(line))
                    await stream.wait_for_room()
                    if line.isspace():
                        stream.pass_over(list(position))
                    else:
                        stream.submit(list(position), _decode(line), id=f"{position.file}-{position.offset}")
                if lines:
                    continue
                if not self.config.follow:
                    inlet.set_exhausted(True)  # so that a buffer below does not wait for more
                    await stream.wait_until_done()
                    return
                await asyncio.sleep(self.config.poll_interval)
        except Exception:
            stream.close()  # the next run reads these lines again
            raise
        finally:
            stream.stop()  # what is in the flow may still move the cursor

    def _read(self, position: Position) -> tuple[Position, list[bytes]]:
        """The next lines, and where they start."""
        try:
            with Path(self.config.path).open("rb") as file:
                name = hashlib.sha256(file.readline().rstrip()).hexdigest()[:16]
                is_same = name == position.file and position.offset <= file.seek(0, 2)
                start = position if is_same else Position(name, 0)
                file.seek(start.offset)
                lines = file.readlines(_BYTES_AT_ONCE)
        except OSError as error:
            raise TransientError(f"cannot read {self.config.path}: {error.strerror}") from None
        if lines and not lines[-1].endswith(b"\n") and self.config.follow:
            lines.pop()  # its writer has not finished it
        return start, lines


def _decode(line: bytes) -> Payload:
    try:
        return Json.parse(line.strip())
    except PermanentError:
        return Bytes(line.rstrip(b"\r\n"))
