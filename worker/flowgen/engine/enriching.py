"""`into`: runs a task, and passes on its input with the task's result under one key."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from time import perf_counter
from types import AsyncGeneratorType, CoroutineType
from typing import Any

from flowgen.api.deferred import Deferred
from flowgen.api.task import Processor, Result
from flowgen.engine.nodes import TIME_SLICE
from flowgen.errors import PermanentError, TransientError
from flowgen.events.event import Event
from flowgen.events.json_codec import type_name
from flowgen.events.payloads import Json, Partial

MAX_VALUES = 100_000
MAX_BYTES = 64 * 2**20


class _Gathered:
    def __init__(self) -> None:
        self.values: list[Any] = []
        self.count = self.bytes = 0
        self.last: Event | None = None


class _Relay:
    """Lets a coroutine wait for a `Deferred`, without keeping one alive that its task has dropped."""

    def __init__(self, deferred: Deferred) -> None:
        self.result: asyncio.Future[tuple[Event | None, BaseException | None]] = asyncio.Future()
        if deferred.result is None:
            deferred.waiter = self
        else:
            self.resolve(*deferred.result)

    def succeed(self, output: Event | None) -> None:
        self.resolve(output, None)

    def resolve(self, output: Event | None, error: BaseException | None) -> None:
        if not self.result.done():
            self.result.set_result((output, error))

    def crash(self, fault: BaseException) -> None:
        self.resolve(None, fault)

    def orphan(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            error = TransientError("the task dropped its Deferred without settling it")
            self.result.get_loop().call_soon_threadsafe(self.crash, error)


class Enricher:
    """Its `process` stands in for the task's."""

    def __init__(self, task: Processor[Any], key: str) -> None:
        self._task = task
        self._key = key
        self._shape = task.config.result_shape()
        self._rows = task.config.result_rows()
        # A task that keeps its progress goes on where it broke, so what it gave before must be kept for as long.
        self._earlier: dict[Event, _Gathered] = {}

    def forget(self, event: Event) -> None:
        self._earlier.pop(event, None)

    def process(self, event: Event) -> Result:
        if not isinstance(data := event.data, dict):
            hint = "; iterate over it first" if isinstance(data, list) else ""
            raise PermanentError(f"into: the data is {type_name(data)}, not a map that could take '{self._key}'{hint}")
        gathered = (event in self._task.context.kept and self._earlier.get(event)) or _Gathered()
        result = self._task.process(event)
        if result is None or type(result) is Event:
            self._add(gathered, result)
            return self._enriched(event, gathered, was_stream=False)
        self._earlier[event] = gathered
        return self._follow(event, gathered, _Relay(result) if isinstance(result, Deferred) else result)

    async def _follow(self, event: Event, gathered: _Gathered, result: Any) -> Event:
        if isinstance(result, CoroutineType):
            result = await result
            result = _Relay(result) if isinstance(result, Deferred) else result
        if isinstance(result, _Relay):
            result, error = await result.result
            if error is not None:
                raise error
        was_stream = isinstance(result, Iterator | AsyncIterator)
        outputs = result if isinstance(result, AsyncIterator) else _in_turns(result if was_stream else iter([result]))
        closing = contextlib.aclosing(outputs) if isinstance(outputs, AsyncGeneratorType) else contextlib.nullcontext()
        async with closing:
            async for output in outputs:
                if type(output) is Event and output.payload.is_slow_to_read():
                    self._count_bytes(gathered, output.payload.size(), counted=False)
                    await asyncio.to_thread(output.payload.view)
                self._add(gathered, output)
        return self._enriched(event, gathered, was_stream)

    def _add(self, gathered: _Gathered, output: object) -> None:
        if output is not None and type(output) is not Event:
            raise PermanentError(f"the task gave {type(output).__name__} where an event belongs")
        if output is None or type(output.payload) is Partial:
            return
        self._count_bytes(gathered, output.payload.size())
        value = output.data
        if self._rows is not None and isinstance(value, dict):
            value = value.get(self._rows, value)
        gathered.count += len(value) if isinstance(value, list) and self._shape != "each" else 1
        gathered.values.append(value)
        gathered.last = output
        if gathered.count > MAX_VALUES:
            raise _too_much(f"{MAX_VALUES:,} values")

    def _count_bytes(self, gathered: _Gathered, size: int, counted: bool = True) -> None:
        if gathered.bytes + size > MAX_BYTES:
            raise _too_much(f"{MAX_BYTES >> 20} MiB")
        gathered.bytes += size * counted

    def _enriched(self, event: Event, gathered: _Gathered, was_stream: bool) -> Event:
        task, values, last = self._task, gathered.values, gathered.last
        result: Any = values
        if self._shape == "one" and len(values) < 2:
            result = values[0] if values else [] if was_stream else None
        elif self._shape != "each":
            result = [row for value in values for row in (value if isinstance(value, list) else [value])]
        enriched = event.copy()
        enriched.payload, enriched.origin = Json({**event.data, self._key: result}), task.origin
        enriched.failure = None if last is None else last.failure
        if last is not None and last.meta is not event.meta:
            keys = last.meta if task.config.runs_code else [key for key in task.config.result_meta if key in last.meta]
            enriched.meta = event.meta | {key: last.meta[key] for key in keys}
        return enriched


async def _in_turns(outputs: Iterator[Any]) -> AsyncIterator[Any]:
    yield_at = perf_counter() + TIME_SLICE
    for output in outputs:
        yield output
        if perf_counter() > yield_at:
            await asyncio.sleep(0)
            yield_at = perf_counter() + TIME_SLICE


def _too_much(limit: str) -> PermanentError:
    return PermanentError(f"into: the result has more than {limit}; ask for less, or leave out `into` to stream it")
