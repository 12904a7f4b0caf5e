"""Tasks that each have one fault. test_broken_tasks.py runs this file beside the code of "Adding a task"."""

import asyncio
import socket
import time

import pytest
from outbox import Outbox
from tables import ReadConfig, execute
from tail import Tail, decode
from test_tables import stream

from flowgen.api import Deferred, Json, PermanentError, Processor, ProcessorConfig, TransientError, option
from flowgen.conformance import ProcessorConformance, Service, SourceConformance

__all__ = ["stream"]


class Ledger(Service):
    def __init__(self):
        self.numbers = []
        self.is_up = True

    def fields(self):
        return {}

    def good_input(self, number):
        return {"n": number}

    def bad_input(self):
        return {"n": "bad"}

    async def handled(self, outputs):
        return self.numbers

    async def stop(self):
        self.is_up = False

    async def start(self):
        self.is_up = True


@pytest.fixture
def service():
    Sound.ledger = Ledger()
    return Sound.ledger


class SoundConfig(ProcessorConfig):
    """Writes each number to the ledger."""


class Sound(Processor):
    async def process(self, event):
        await self.write(self.number_of(event))
        return self.output(event, Json("written"))

    def number_of(self, event):
        if not isinstance(event.data, dict) or not isinstance(event.data.get("n"), int):
            raise PermanentError("the data has no number `n`")
        return event.data["n"]

    async def write(self, number):
        await asyncio.sleep(0.001)
        if not self.ledger.is_up:
            raise TransientError("the ledger is down")
        self.ledger.numbers.append(number)


class ReusesAnOutput(Sound):
    first = None

    async def process(self, event):
        output = await super().process(event)
        self.first = self.first or output
        return self.first


class LosesMeta(Sound):
    async def process(self, event):
        return self.output(event, (await super().process(event)).payload, meta={})


class ChangesData(Sound):
    def process(self, event):
        event.data["seen"] = True
        return super().process(event)


class ChangesMeta(Sound):
    def process(self, event):
        event.meta["seen"] = True
        return super().process(event)


class RetriesBadInput(Sound):
    def number_of(self, event):
        try:
            return super().number_of(event)
        except PermanentError as error:
            raise TransientError(str(error)) from None


class TrustsItsInput(Sound):
    def number_of(self, event):
        return int(event.data["n"])


class HangsOnNull(Sound):
    def process(self, event):
        self.deferred = Deferred()
        return self.deferred if event.data is None else super().process(event)


class GivesUpInAnOutage(Sound):
    async def write(self, number):
        if not self.ledger.is_up:
            raise PermanentError("the ledger is down")
        await super().write(number)


class NeverReconnects(Sound):
    is_connected = True

    async def write(self, number):
        self.is_connected &= self.ledger.is_up
        if not self.is_connected:
            raise TransientError("not connected")
        await super().write(number)


class CannotWaitToStart(Sound):
    async def start(self):
        if not self.ledger.is_up:
            raise PermanentError("the ledger is down")


class AnswersEarly(Sound):
    """It holds each even number back until it has written the next."""

    async def write(self, number):
        if number % 2:
            self.ledger.numbers += [number, number - 1]


class SharesState(Sound):
    async def write(self, number):
        self.number = number
        await asyncio.sleep(0)
        await super().write(self.number)


class Sleeps(Sound):
    async def write(self, number):
        time.sleep(0.001)
        await super().write(number)


class UsesABlockingSocket(Sound):
    async def write(self, number):
        near, far = socket.socketpair()
        with near, far:
            near.sendall(b"x")
        await super().write(number)


class Computes(Sound):
    async def write(self, number):
        end = time.monotonic() + 0.12
        while time.monotonic() < end:
            pass
        await super().write(number)


class LeavesATask(Sound):
    async def start(self):
        self.keepalive = asyncio.create_task(asyncio.sleep(3600))


class CannotCloseWhileBusy(Sound):
    busy = 0

    async def write(self, number):
        self.busy += 1
        await super().write(number)
        self.busy -= 1

    async def close(self):
        if self.busy:
            raise RuntimeError("a write is under way")


class ClosesWhatItNeverOpened(Sound):
    async def start(self):
        self.connection = socket.socket()

    async def close(self):
        self.connection.close()


class UndescribedConfig(SoundConfig):
    """Has a field without a description."""

    size: int = option(1, "")


class MovesItsCursorEarly(Tail):
    async def run(self, inlet):
        cursor = await inlet.cursors.open()
        stream = inlet.open_stream("the table", lambda position: None)
        try:
            while True:
                query = "SELECT id, body FROM messages WHERE id > ? ORDER BY id"
                for id, body in await execute(self.config.path, query, (cursor.position or 0,)):
                    await stream.wait_for_room()
                    stream.submit(id, decode(body))
                    cursor.move(id)
                await asyncio.sleep(0.02)
        finally:
            stream.stop()


class CountsNoBytes(Outbox):
    async def run(self, inlet):
        class ByCount:
            def __getattr__(self, name):
                return inlet.window - inlet.unfinished if name == "room" else getattr(inlet, name)

        await super().run(ByCount())


class ForgetsItsAcks(Outbox):
    def ack(self, id):
        pass

    drop = ack


class AcksFailures(Outbox):
    def retry(self, id, delay):
        self.ack(id)


def suite(name, base, task, model):
    globals()[f"Test{name}"] = type(f"Test{name}", (base,), {"task_class": task, "config_class": model, "patience": 3})


for task in (Sound, *Sound.__subclasses__()):
    suite(task.__name__, ProcessorConformance, task, SoundConfig)
suite("Undescribed", ProcessorConformance, Sound, UndescribedConfig)
for task in (MovesItsCursorEarly, *Outbox.__subclasses__()):
    suite(task.__name__, SourceConformance, task, ReadConfig)
