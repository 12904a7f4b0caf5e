"""The processor `jsonl_append`."""

import asyncio
import fcntl
import os
from pathlib import Path

from flowgen.api import Event, Json, Processor, ProcessorConfig, TransientError, option, required


class AppendConfig(ProcessorConfig):
    """Appends each event's data to a file as one line of JSON, and emits the offset of that line."""

    path: str = required("The file. Its folder must exist.", min_length=1)
    sync: bool = option(True, "Wait until each line is on the disk.")


class Append(Processor[AppendConfig]):
    async def start(self) -> None:
        await asyncio.to_thread(self._append, b"")

    async def process(self, event: Event) -> Event:
        # JSON has a raw line break only between its tokens.
        offset = await asyncio.to_thread(lambda: self._append(b" ".join(event.payload.json().splitlines()) + b"\n"))
        return self.output(event, Json({"offset": offset}))

    def _append(self, line: bytes) -> int:
        try:
            with Path(self.config.path).open("a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                offset = file.seek(0, os.SEEK_END)
                if offset and os.pread(file.fileno(), 1, offset - 1) != b"\n":
                    offset += file.write(b"\n")  # a crash or a full disk cut the last line short
                file.write(line)
                file.flush()
                if self.config.sync:
                    os.fsync(file.fileno())
        except OSError as error:
            raise TransientError(f"cannot write to {self.config.path}: {error.strerror}") from None
        return offset
