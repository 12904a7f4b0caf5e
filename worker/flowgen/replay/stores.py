"""Where dead letters were saved: files, or a JetStream subject."""

import asyncio
import contextlib
import gzip
import hashlib
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from flowgen.clients.credentials import Credentials
from flowgen.errors import PermanentError, describe
from flowgen.events import json_codec

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_ACK_WAIT_SECONDS = 30


class Saved(NamedTuple):
    """One file, line or message. It holds a letter, or a batch of them."""

    place: str
    content: bytes
    mark_done: Callable[[], Awaitable[None]] | None = None
    unreadable: str | None = None  # why

    def letters(self) -> list[Any]:
        if self.unreadable:
            raise PermanentError(self.unreadable)
        value = json_codec.loads(self.content)
        value = value["batch"] if isinstance(value, dict) and "batch" in value else value
        return value if isinstance(value, list) else [value]


def files_in(paths: list[Path]) -> list[Path]:
    files: list[Path] = []
    for path in paths:
        if path.is_dir():
            found = [file for file in path.rglob("*") if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)]
            if not found:
                raise PermanentError(f"there are no .json or .jsonl files in {path}")
            files += sorted(found)
        elif path.exists():
            files.append(path)
        else:
            raise PermanentError(f"there is no file or folder {path}; for a JetStream subject, write nats:{path}")
    return list(dict.fromkeys(files))


async def from_files(files: list[Path]) -> AsyncIterator[Saved]:
    for path in files:
        try:
            for saved in _read(path):
                yield saved
        except (OSError, EOFError, UnicodeError, zlib.error) as error:
            yield Saved(str(path), b"", unreadable=f"cannot be read as UTF-8 JSON: {describe(error)}")


def _read(path: Path) -> Iterator[Saved]:
    name = path.name.lower()
    with (gzip.open if name.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
        if name.removesuffix(".gz").endswith(".json"):
            yield Saved(str(path), file.read().encode())
        else:
            yield from (Saved(f"{path}:{number}", line.encode()) for number, line in enumerate(file, 1) if line.strip())


class Subject(NamedTuple):
    url: str
    name: str
    credentials_path: str | None
    domain: str | None = None


@contextlib.asynccontextmanager
async def from_jetstream(
    subject: Subject, credentials: Credentials, reader: str
) -> AsyncIterator[AsyncIterator[Saved]]:
    """A durable consumer remembers which letters were delivered. The others come again in the next replay."""
    from nats.errors import Error
    from nats.js.api import ConsumerConfig
    from nats.js.errors import NotFoundError

    from flowgen.clients import nats

    client = await nats.connect(subject.url, credentials, subject.credentials_path, "flowgen replay")
    held: dict[int, Any] = {}

    async def keep_held() -> None:
        while True:
            await asyncio.sleep(_ACK_WAIT_SECONDS / 3)
            for message in list(held.values()):
                await message.in_progress()

    async def messages(subscription: Any) -> AsyncIterator[Saved]:
        # Only those that are there now, or a flow that still fails would keep it going for ever.
        info = await subscription.consumer_info()
        left = info.num_pending + info.num_ack_pending
        while left > 0:
            try:
                fetched = await subscription.fetch(min(left, 100), timeout=_ACK_WAIT_SECONDS + 5)
            except TimeoutError:
                return
            left -= len(fetched)
            held.update((message.metadata.sequence.stream, message) for message in fetched)
            for message in fetched:
                number = message.metadata.sequence.stream
                yield Saved(f"{message.subject} #{number}", message.data, lambda at=number: held.pop(at).ack_sync(30))  # type: ignore[misc]

    keeping = asyncio.create_task(keep_held())
    try:
        durable = "flowgen-replay-" + hashlib.sha256(f"{reader} {subject.name}".encode()).hexdigest()[:16]
        config = ConsumerConfig(ack_wait=_ACK_WAIT_SECONDS, max_ack_pending=-1)
        jetstream = client.jetstream(domain=subject.domain)
        yield messages(await jetstream.pull_subscribe(subject.name, durable, config=config))
    except NotFoundError:
        raise PermanentError(f"no stream holds the subject '{subject.name}'") from None
    except Error as error:
        raise nats.explain(error, subject.domain) from None
    finally:
        keeping.cancel()
        with contextlib.suppress(Error):
            for message in held.values():
                await message.nak()
        await nats.close(client)
