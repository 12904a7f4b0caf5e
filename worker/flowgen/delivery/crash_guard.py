"""Finds the message that kills its worker, in a flow that has a dead_letter chain.

A suspect is a message that an earlier worker may have had. While suspects are in the flow, the journal says so. After
repeated crashes they go through the flow one at a time, each named in the journal first. A crash then counts against
that one message, which becomes a dead letter at `dead_letter.after`.
"""

import asyncio
import contextlib
from collections.abc import Callable
from time import monotonic

import structlog

from flowgen.api.context import FlowContext
from flowgen.delivery import crash_journal
from flowgen.delivery.crash_journal import CrashJournal
from flowgen.delivery.dead_letter_format import Message, Verdict
from flowgen.delivery.dead_letters import DeadLetters
from flowgen.delivery.failure_counts import Record
from flowgen.engine.entrance import Entrance, MessageAck
from flowgen.errors import FlowgenError, describe
from flowgen.events.event import Failure

_CRASHES_BEFORE_ISOLATING = 2
# Long enough for a source to have stored its progress past the last suspect.
SECONDS_UNTIL_CALM = 5.0
# How long the flow may be held up for one suspect. A message that takes longer is in an outage.
SECONDS_OF_PATIENCE = 120.0
_SECONDS_UNTIL_FORGIVEN = 600.0
_SECONDS_WITHOUT_JOURNAL = 300.0
_SECONDS_TO_ANSWER = 2.0
# A stream's stored position trails its progress, so the culprit may lie further on. Each crash widens the search.
_LEAST_SEARCHED, _WIDENING, _MOST_WIDENINGS = 1024, 8, 2


class CrashGuard:
    """One for each flow, across its parallel instances and restarts. It is the gate of the flow's entrances.

    A store that does not answer holds up the flow for a few seconds, and the guard then does nothing for a while.
    """

    def __init__(self, flow: FlowContext) -> None:
        self._journal = CrashJournal(flow.state.cursors)
        self._log = structlog.get_logger().bind(flow=flow.name)
        self._entrances: dict[Entrance, DeadLetters] = {}
        self._has_read = False
        self._armed = False  # the journal says that suspects are in the flow
        self._holding = False
        self._chosen: MessageAck | None = None
        self._suspects: list[MessageAck] = []
        self._last_suspect_at = monotonic()
        self._off_until = 0.0
        self._isolates = True
        self._has_announced = False
        self._keeping: asyncio.Task[None] | None = None

    def watch(self, entrance: Entrance, dead_letters: DeadLetters) -> None:
        self._entrances = {other: to for other, to in self._entrances.items() if not other.supervisor.stopped}
        self._entrances[entrance] = dead_letters
        entrance.gate = self

    def suspects_in_a_stream(self, window: int) -> int:
        """How many messages from the start of a stream may have been in the flow at a crash."""
        widenings = self._journal.crashes - _CRASHES_BEFORE_ISOLATING
        return (
            window
            if widenings < 0
            else max(window, int(_LEAST_SEARCHED * _WIDENING ** min(widenings, _MOST_WIDENINGS)))
        )

    @property
    def is_open(self) -> bool:
        return not self._holding

    def admits(self, entrance: Entrance, message: MessageAck) -> bool:
        if self._holding:
            return message is self._chosen
        record = _record_of_suspect(message)
        if record is None:
            return True
        if monotonic() >= self._off_until and (not self._armed or self._must_go_alone(record)):
            self._holding = True
            entrance.supervisor.spawn(self._examine(entrance)).add_done_callback(self._let_all_through)
            return False
        self._note_suspect(message, record)
        return True

    async def close(self) -> None:
        if self._keeping is not None:
            self._keeping.cancel()
        with contextlib.suppress(FlowgenError, OSError):
            await asyncio.wait_for(self._journal.remove(), _SECONDS_TO_ANSWER)

    def _must_go_alone(self, record: Record) -> bool:
        if record.suspect in self._journal.counts:
            return True
        return self._isolates and self._journal.crashes + record.was_delivered_before >= _CRASHES_BEFORE_ISOLATING

    def _note_suspect(self, message: MessageAck, record: Record) -> None:
        record.suspect = None
        self._last_suspect_at = monotonic()
        if self._armed:
            self._suspects.append(message)

    def _let_all_through(self, _: object) -> None:
        self._holding, self._chosen = False, None
        for entrance in list(self._entrances):
            entrance.set_held(False)
            entrance.resume()

    async def _examine(self, entrance: Entrance) -> None:
        try:
            await self._read_journal()
            while (message := entrance.first_queued) and (record := _record_of_suspect(message)):
                if not self._must_go_alone(record):
                    break
                if self._journal.counts[record.suspect or ""] >= self._entrances[entrance].config.after:
                    self._convict(entrance, message, record)
                else:
                    await self._try_alone(entrance, message, record)
            await asyncio.wait_for(self._journal.write(alone=None), _SECONDS_TO_ANSWER)
            self._armed = True
        except (FlowgenError, OSError) as error:
            self._off_until = monotonic() + _SECONDS_WITHOUT_JOURNAL
            self._log.warning(
                "Cannot note crashes in the store, so they are not counted for now", error=describe(error)
            )
        finally:
            self._journal.forget_alone()
            self._last_suspect_at = monotonic()
            if self._keeping is None or self._keeping.done():
                self._keeping = asyncio.create_task(self._keep_journal())

    async def _read_journal(self) -> None:
        if not self._has_read:
            for name in await asyncio.wait_for(self._journal.read(), _SECONDS_TO_ANSWER):
                self._log.error(
                    f"The worker crashed while {name} was alone in the flow", crashes=self._journal.counts[name]
                )
            self._has_read = True
        elif monotonic() - self._last_suspect_at > _SECONDS_UNTIL_FORGIVEN:
            self._journal.crashes = 0

    async def _try_alone(self, entrance: Entrance, message: MessageAck, record: Record) -> None:
        if not self._has_announced:
            self._has_announced = True
            self._log.warning("The worker has crashed repeatedly, so the messages that it held are tried one at a time")
        for other in self._entrances:
            other.set_held(True)
        is_alone = await self._until(lambda: all(other.unfinished == other.queued for other in self._entrances))
        if is_alone and entrance.first_queued is message:
            await asyncio.wait_for(self._journal.write(alone=record.suspect), _SECONDS_TO_ANSWER)
        if entrance.first_queued is not message:  # it timed out meanwhile
            return
        self._chosen, record.suspect = message, None
        entrance.resume()
        if not is_alone or not await self._until(lambda: message not in entrance.live):
            self._isolates = False
            self._log.warning("A message is taking too long, so the others are no longer tried one at a time")

    def _convict(self, entrance: Entrance, message: MessageAck, record: Record) -> None:
        crashes = self._journal.counts[record.suspect or ""]
        cause = f"the worker crashed {crashes} times while this message was alone in the flow; it may need more memory"
        record.verdict, record.suspect = Verdict(Failure(entrance.context.name, cause, permanent=True), crashes), None
        self._journal.crashes = 0  # the others need not go one at a time
        self._suspects.append(message)
        event = entrance.divert(message)
        original = Message(event.payload, event.subject, event.id, event.meta, event.timestamp)
        self._entrances[entrance].send(message, original, record.verdict)

    async def _until(self, condition: Callable[[], bool]) -> bool:
        deadline = monotonic() + SECONDS_OF_PATIENCE
        while not condition():
            if (left := deadline - monotonic()) <= 0:
                return False
            changes = [entrance.next_change() for entrance in self._entrances]
            await asyncio.wait(
                changes, timeout=min(left, crash_journal.SECONDS_BETWEEN_RENEWALS), return_when="FIRST_COMPLETED"
            )
        return True

    async def _keep_journal(self) -> None:
        """Renews the note while suspects are in the flow, and removes it once they are well past."""
        renewed_at = monotonic()
        while self._journal.written:
            await asyncio.sleep(SECONDS_UNTIL_CALM / 2)
            if self._suspects or self._holding:
                self._last_suspect_at = monotonic()
                self._suspects = [message for message in self._suspects if message.ended_well is None]
            with contextlib.suppress(FlowgenError, OSError):  # it is tried again in a moment
                if monotonic() - self._last_suspect_at >= SECONDS_UNTIL_CALM:
                    self._armed = False
                    await self._journal.remove()
                elif monotonic() - renewed_at >= crash_journal.SECONDS_BETWEEN_RENEWALS:
                    await self._journal.renew()
                    renewed_at = monotonic()


def _record_of_suspect(message: MessageAck) -> Record | None:
    record = message.history
    return record if isinstance(record, Record) and record.suspect is not None else None
