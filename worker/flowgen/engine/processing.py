"""Runs a processor: inline when it answers at once, and as a `Job` when it waits, emits many events or fails."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from logging import WARNING
from time import perf_counter
from types import AsyncGeneratorType, CoroutineType
from typing import Any, NamedTuple

from flowgen.api.deferred import Deferred
from flowgen.api.retry import LONGEST_WAIT
from flowgen.api.stats import SHORTEST
from flowgen.api.task import Outputs, Processor, Result
from flowgen.engine.acks import Ack
from flowgen.engine.enriching import Enricher
from flowgen.engine.nodes import TIME_SLICE, Node
from flowgen.engine.preloading import Sender
from flowgen.engine.supervisor import Supervisor, as_exception
from flowgen.errors import PermanentError, TransientError, describe, is_transient
from flowgen.events.event import Event, Failure
from flowgen.events.payloads import Json

_END: Any = object()


class _Queued(NamedTuple):
    """Stands for the result of an attempt that has to wait for its turn."""

    turn: asyncio.Future[None]


class ProcessorNode(Node):
    __slots__ = ("jobs", "kept", "process")

    def __init__(self, task: Processor[Any], supervisor: Supervisor) -> None:
        super().__init__(task, supervisor, task.config.slots())
        self.task = task
        self.enricher = None if task.config.into is None else Enricher(task, task.config.into)
        self.unpaced = (self.enricher or task).process
        self.process: Callable[[Event], Any] = self.unpaced
        # Most tasks never have to wait for a turn, and those pay nothing for it.
        if task.context.pace.is_in_use:
            self._keep_pace()
        else:
            task.context.pace.on_first_use.append(self._keep_pace)
        self.jobs: dict[Event, Job] = {}
        self.kept = task.context.kept
        if self.receive == self.offer:
            self.receive = self.start

    def start(self, event: Event, sender: Sender | None = None) -> bool:
        """With a `sender` this is also `offer`, which saves a call at each hop."""
        if sender is not None and (self.free <= 0 or self.waiting):
            self.waiting.append((event, sender))
            return len(self.waiting) == 1
        stats = self.stats
        if event.failure is not None:
            if self.takes(event.failure):
                stats.received += 1
                Job(self, event, perf_counter()).attempt()
            elif not self.pass_on_failed(event, self):
                self.free -= 1
            return True
        stats.received += 1
        began = perf_counter()
        output: Any
        try:
            output = self.process(event)
        except BaseException as error:
            output = _Raised(error)
        if type(output) is Event and output.ack is event.ack and not self.kept:
            # This is `stats.observe`, whose call would cost a tenth of the hop.
            if (seconds := perf_counter() - began) <= SHORTEST:
                stats.seconds += seconds
                stats.durations[0] += 1
            else:
                stats.observe(seconds)
            stats.emitted += 1
            if not self.send(output, self):
                self.free -= 1
        elif output is None and not self.kept:
            stats.observe(perf_counter() - began)
            stats.filtered += 1
            event.ack.release()
        elif type(output) is Deferred and output.result is None and output.waiter is None:
            output.waiter = Job(self, event, began)
        else:
            Job(self, event, began).follow(output)
        return True

    def takes(self, failure: Failure) -> bool:
        return self.task.takes_failed and (failure.permanent or not self.task.skips_transient_failures)

    def adopt(self, event: Event, began: float) -> "Job":
        """A job for a record that leaves its run after its first attempt has begun. It takes a slot."""
        return Job(self, event, began)

    def note_success(self, of: object, began: float) -> None:
        """Told when records of a run have succeeded."""

    def _keep_pace(self) -> None:
        self.process = self._paced

    def _paced(self, event: Event) -> Result | _Queued:
        return _Queued(turn) if (turn := self.context.pace.turn()) else self.unpaced(event)

    def held(self) -> Iterator[Ack]:
        return (event.ack for event in self.jobs)

    def abort(self) -> None:
        super().abort()
        with contextlib.suppress(ValueError):
            self.context.pace.on_first_use.remove(self._keep_pace)
        for job in list(self.jobs.values()):
            job.abort()


class _Raised:
    """Carries an error out of its `except` block, or it would become the context of the errors of all tasks below."""

    def __init__(self, error: BaseException) -> None:
        self.error = as_exception(error)


class Job:
    """An event that holds a slot across turns of the event loop, retries included.

    It ends exactly once: by `succeed`, by `fail` after the last attempt, by `give_up` or by `abort`. All but the last
    free its slot and give back its count of the ack. Whatever its task still reports after that is ignored.
    """

    __slots__ = ("_outputs", "_pending", "_room", "attempts", "began", "emitted", "ended", "event", "node", "waits")

    def __init__(self, node: ProcessorNode, event: Event, began: float) -> None:
        if event in node.jobs:  # its parent has emitted the very same event twice
            event = event.copy()
        self.node = node
        self.event = event
        self.began = began
        self.attempts = 1
        self.emitted = 0
        self.ended = False
        self.waits = False  # for its next attempt
        self._pending: asyncio.Handle | asyncio.Future[None] | None = None
        self._outputs: Iterator[Event | None] | None = None
        self._room: asyncio.Future[None] | None = None
        node.free -= 1
        node.jobs[event] = self

    @property
    def singled_out(self) -> bool:
        """Whether its task was shown to work for other messages before the attempt that last failed or hangs."""
        return False

    @property
    def is_queued(self) -> bool:
        """Whether it waits for its turn, which is no fault of its event."""
        return self.waits and isinstance(self._pending, asyncio.Future)

    def attempt(self) -> None:
        self.call(self.node.process)

    def _take_turn(self, turn: asyncio.Future[None]) -> None:
        if not (self.ended or turn.cancelled()):
            if self.attempts == 1:
                self.began = perf_counter()
            self.node.supervisor.call(self.call, self.node.unpaced)

    def call(self, process: Callable[[Event], Any]) -> None:
        self.waits = False
        result: Result | _Raised
        try:
            result = process(self.event)
        except BaseException as error:
            result = _Raised(error)
        self.follow(result)

    def follow(self, result: Result | _Raised | _Queued) -> None:
        if type(result) is Event or result is None:
            self.succeed(result)
        elif isinstance(result, CoroutineType):
            self._pending = self.node.supervisor.loop.create_task(self._await(result))
        elif isinstance(result, _Raised):
            self.fail(result.error)
        elif isinstance(result, Deferred):
            if result.waiter is not None:
                self.fail(PermanentError("the task returned a Deferred that it had returned before"))
            elif result.result is None:
                result.waiter = self
            else:
                self.resolve(*result.result)
        elif isinstance(result, _Queued):
            self.waits, self._pending = True, result.turn
            result.turn.add_done_callback(self._take_turn)
        elif isinstance(result, Iterator):
            self._outputs = result
            self._stream()
        elif isinstance(result, AsyncIterator):
            self._pending = self.node.supervisor.loop.create_task(self._stream_async(result))
        else:
            self.fail(_not_an_output(result))

    def resolve(self, output: Event | None, error: BaseException | None) -> None:
        try:
            if error is None:
                self.succeed(output)
            else:
                self.fail(as_exception(error))
        except BaseException as fault:
            self.crash(fault)

    def crash(self, fault: BaseException) -> None:
        self.node.supervisor.crash(fault)

    def orphan(self) -> None:
        if not self.ended:
            supervisor = self.node.supervisor
            error = TransientError("the task dropped its Deferred without settling it")
            with contextlib.suppress(RuntimeError):  # the loop has closed
                supervisor.loop.call_soon_threadsafe(supervisor.call, self.fail, error)

    def succeed(self, output: Event | None) -> None:
        if self.ended:
            return
        node, event = self.node, self.event
        if output is not None and (type(output) is not Event or output.ack is not event.ack):
            self.fail(_not_an_output(output))
            return
        self._end(None)
        if event.failure is None:
            if type(event.payload) is not Json:
                node.stats.rows_taken += event.payload.table_rows()
        elif output is None or output.failure is None:
            event.ack.forgive(event.failure)
            node.stats.resolved[event.failure.task] += 1
        else:
            node.stats.passed_on_failed += 1
        if output is None:
            node.stats.filtered += not self.emitted
            event.ack.release()
            node.taken()
        else:
            node.stats.emitted += 1
            if node.send(output, node):
                node.taken()

    def fail(self, error: Exception) -> None:
        if self.ended:
            return
        node = self.node
        self._outputs = None
        retry = node.task.config.retry
        if isinstance(error, TransientError) and error.after_progress:
            self.attempts = 1
        asked = min(error.retry_after, LONGEST_WAIT) if isinstance(error, TransientError) else 0.0
        if asked:  # the service wants less from the whole task, not only from this event
            node.context.pace.hold(asked)
        if not is_transient(error) or not retry.allows_another(self.attempts):
            self._end(error)
            if node.pass_on_failed(node.as_failed(self.event, error, self.attempts, self.singled_out), node):
                node.taken()
        elif self.event.ack.abandoned:
            self.give_up(describe(error))
        else:
            wait = max(retry.wait_after(self.attempts), asked)
            node.stats.retries += 1
            node.stats.last_error = cause = describe(error)
            if node.stats.on_failure is not None:
                node.stats.on_failure(self.event, cause, self.attempts, True)
            node.context.log_failure("Retrying", cause, WARNING, attempt=self.attempts, wait=f"{wait:.2f}s")
            self.attempts += 1
            self.waits = True
            self._pending = node.supervisor.later(wait, self.attempt)

    def give_up(self, why: str) -> None:
        """For an event whose source no longer waits for it. No handler sees it, since it has not had all its tries."""
        if not self.ended:
            self._cancel()
            self.node.stats.cancelled += 1
            if self.node.stats.on_failure is not None:  # one that waits has not begun its next attempt
                self.node.stats.on_failure(self.event, why, self.attempts - self.waits, False)
            self._end(TransientError(why))
            self.event.ack.fail(Failure(self.node.context.name, why, permanent=False, alone=False))
            self.event.ack.release()
            self.node.taken()

    def abort(self) -> None:
        self._cancel()
        self.node.stats.cancelled += 1
        self._end(TransientError("the flow stopped"))

    def taken(self) -> None:
        """The next task took the output that this job was streaming."""
        if self._room is None:
            self._stream()
        elif not self._room.done():
            self._room.set_result(None)

    def _end(self, error: Exception | None) -> None:
        node = self.node
        self.ended = True
        del node.jobs[self.event]
        if node.kept:
            node.kept.pop(self.event, None)
        node.stats.observe(perf_counter() - self.began)

    def _cancel(self) -> None:
        self._outputs = None
        if self._pending is not None:
            self._pending.cancel()

    async def _await(self, coroutine: Coroutine[Any, Any, Outputs]) -> None:
        result: Outputs | _Raised
        try:
            result = await coroutine
        except BaseException as error:
            if self.ended or isinstance(error, GeneratorExit):
                return
            result = _Raised(error)
        self._pending = None
        if not self.ended:
            self.node.supervisor.call(self.follow, result)

    def _stream(self) -> None:
        yield_at = perf_counter() + TIME_SLICE
        while (outputs := self._outputs) is not None:
            output: Any
            try:
                output = next(outputs, _END)
            except BaseException as error:
                output = _Raised(error)
            if type(output) is Event and output.ack is self.event.ack:
                if not self._emit(output):
                    return
            elif output is _END:
                self.succeed(None)
                return
            elif output is not None:
                self.fail(output.error if type(output) is _Raised else _not_an_output(output))
                return
            if perf_counter() > yield_at:
                self._pending = self.node.supervisor.soon(self._stream)
                return

    async def _stream_async(self, outputs: AsyncIterator[Event | None]) -> None:
        closing = contextlib.aclosing(outputs) if isinstance(outputs, AsyncGeneratorType) else contextlib.nullcontext()
        result = None
        try:
            async with closing:
                await self._emit_all(outputs)
        except BaseException as error:
            if self.ended or isinstance(error, GeneratorExit):
                return
            result = _Raised(error)
        self._pending = None
        self.node.supervisor.call(self.follow, result)

    async def _emit_all(self, outputs: AsyncIterator[Event | None]) -> None:
        supervisor = self.node.supervisor
        yield_at = perf_counter() + TIME_SLICE
        async for output in outputs:
            if self.ended:
                return
            if output is not None and (type(output) is not Event or output.ack is not self.event.ack):
                raise _not_an_output(output)
            try:
                was_taken = output is None or self._emit(output)
            except BaseException as fault:  # it is not this task's
                supervisor.crash(fault)
                was_taken = False
            if not was_taken:
                self._room = supervisor.loop.create_future()
                await self._room
                self._room = None
            elif perf_counter() > yield_at:
                await asyncio.sleep(0)
                yield_at = perf_counter() + TIME_SLICE

    def _emit(self, output: Event) -> bool:
        ack = self.event.ack
        ack.pending += 1
        if ack.replies is not None:
            output.position = (*self.event.position, self.emitted)
        self.emitted += 1
        self.node.stats.emitted += 1
        if type(output.payload) is not Json:
            self.node.stats.rows_emitted += output.payload.table_rows()
        return self.node.send(output, self)


def _not_an_output(value: object) -> PermanentError:
    if isinstance(value, Event):
        return PermanentError("the task gave an event that it made from another message's; use output(event, ...)")
    return PermanentError(f"the task gave {type(value).__name__} where an event belongs")
