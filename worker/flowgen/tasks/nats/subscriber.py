"""`nats_jetstream_subscriber`: hands a consumer's messages to the flow, and tells the server how each one ended."""

import asyncio
from time import monotonic
from typing import Any

from flowgen._rhai import count_json
from flowgen.api import Arrivals, Inlet, Queue, Source, TaskContext
from flowgen.errors import TransientError
from flowgen.events.payloads import Bytes, Json, Payload
from flowgen.tasks.nats import wire
from flowgen.tasks.nats.config import NatsSubscriberConfig
from flowgen.tasks.nats.consumer import Consumer
from flowgen.tasks.nats.gaps import Gaps
from flowgen.tasks.nats.link import Link, Message
from flowgen.tasks.nats.pulls import Pulls
from flowgen.tasks.nats.streams import nanoseconds
from flowgen.tasks.nats.wire import Place

_TICK = 0.05
_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_BETWEEN_IDLE_LOOKS = 10.0
_SECONDS_A_BACKLOG_LASTS = 15.0
# After a message that cannot travel in a run, this many more go one by one if no run came before it.
_ODD_ONES_AT_A_TIME = 16
_ACK, _IN_PROGRESS, _HAND_BACK, _GIVE_UP = b"", b"+WPI", b"-NAK", b"+TERM"


class NatsSubscriber(Source[NatsSubscriberConfig]):
    tells_connection = True

    def __init__(self, config: NatsSubscriberConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._link = Link(context, config.domain, self._lost, is_source=True)
        self._consumer = Consumer(config, context, self._link)
        self._gaps = Gaps(self._consumer, self._link, context)
        self._held: dict[Place, bytes] = {}  # with the subject that takes its ack
        self._unsent: list[bytes] = []  # answers that wait for a connection
        self._progress: asyncio.TimerHandle | None = None
        self._pulls: Pulls | None = None
        self._inlet: Inlet
        self._queue: Queue[Place]
        self._dozing: asyncio.Future[None] | None = None
        self._paused = False
        self._more_at_server = False
        self._told_of_raw_body = False

    async def start(self) -> None:
        await self._link.open(self.config.url, self.config.credentials_path)
        await self._consumer.apply()

    async def run(self, inlet: Inlet) -> None:
        self._inlet, self._queue = inlet, inlet.open_queue(self, self._name_of)
        if await self._consumer.apply(inlet.window):
            # An answer names only a sequence, which may be another message's by now.
            self._unsent.clear()
            self._held.clear()
            self._gaps.forget()
        self._send_unsent()
        self._keep_alive()
        if looking := self._gaps.look_soon():  # the first pull wipes out the traces
            await asyncio.wait([looking], timeout=_SECONDS_BETWEEN_LOOKS)
        self.connected()
        inbox = self._link.listen(self._take_all)
        pulls = self._pulls = Pulls(self.config, self._consumer, self._link, inlet, inbox, self._wake)
        inlet.when_room_opens(pulls.top_up_soon)
        try:
            pulls.top_up_soon()
            await self._watch(pulls)
        finally:
            pulls.stop()
            self._gaps.stop()
            self._link.stop_listening(inbox, self._hand_back)

    async def finish(self) -> None:
        # The first round trip brings in the stragglers. Only then is everything that is left handed back.
        await self._link.flush()
        self._send_unsent()
        for key in list(self._held):
            self._answer(self._held.pop(key), _HAND_BACK)
        await self._link.flush()

    async def close(self) -> None:
        if self._progress is not None:
            self._progress.cancel()
        await self._link.close()

    def backlog(self) -> int | None:
        info = self._consumer.info
        is_current = self._link.up and monotonic() - self._consumer.seen_at < _SECONDS_A_BACKLOG_LASTS
        return info["num_pending"] + info["num_ack_pending"] if info and is_current else None

    def ack(self, key: Place, word: bytes = _ACK) -> None:
        if reply := self._held.pop(key, None):  # else it was handed back, or its consumer is gone
            if word or not self._link.up:
                self._answer(reply, word)
            else:
                self._link.send(b"PUB " + reply + b" 0\r\n\r\n")
        if self._paused:
            self._set_paused(False)

    def _ack_all(self, keys: list[Place]) -> None:
        if not self._link.up:
            for key in keys:
                self.ack(key)
            return
        take = self._held.pop
        if replies := [reply for key in keys if (reply := take(key, None))]:
            self._link.send(b"PUB %b 0\r\n\r\n" % b" 0\r\n\r\nPUB ".join(replies))
        if self._paused:
            self._set_paused(False)

    def retry(self, key: Place, delay: float) -> None:
        self.ack(key, b'-NAK {"delay":%d}' % nanoseconds(delay) if delay else _HAND_BACK)

    def drop(self, key: Place) -> None:
        self.ack(key, _GIVE_UP)

    def _name_of(self, key: Place) -> str:
        return f"message {int(key[0])} of the stream '{self._consumer.stream}'"

    async def _watch(self, pulls: Pulls) -> None:
        """An empty stream, a dead connection and a lost consumer are all silent, so it asks the server."""
        inlet, consumer = self._inlet, self._consumer
        looked, pause = monotonic(), _SECONDS_BETWEEN_LOOKS
        seen = pulls.count
        unheard_at: int | None = None
        while True:
            await asyncio.sleep(_TICK)
            pulls.check()
            if pulls.count != seen:
                pause = _SECONDS_BETWEEN_LOOKS
            # A buffer holds all that we have, and the server has more but sends none: other replicas may use the limit.
            starved = self._held and not inlet.moving and not inlet.full and self._more_at_server
            if not starved and monotonic() - looked < pause:
                if not (self._held and self._more_at_server):
                    await self._doze(looked + pause - monotonic())
                continue
            was_idle, seen, asked = pulls.count == seen, pulls.count, pulls.asked
            before = consumer.info
            await consumer.check()
            looked, info = monotonic(), consumer.info
            self._gaps.look_soon()
            self.is_starved = info["num_pending"] > 0 and _progress(info) == _progress(before)
            self._more_at_server = info["num_pending"] > 0
            quiet = seen == pulls.count
            self._set_paused(quiet and 0 < consumer.settings["max_ack_pending"] <= info["num_ack_pending"])
            unheard = quiet and asked > 0 and not info["num_waiting"]
            if unheard and unheard_at == seen:
                pulls.start_over()
                unheard = False
            unheard_at = seen if unheard else None
            is_idle = was_idle and quiet and not unheard and not self.backlog()
            pause = min(2 * pause, _SECONDS_BETWEEN_IDLE_LOOKS) if is_idle else _SECONDS_BETWEEN_LOOKS
            pulls.is_idle = is_idle

    async def _doze(self, seconds: float) -> None:
        """Sleeps, unless a message or trouble comes first."""
        loop = asyncio.get_running_loop()
        self._dozing = loop.create_future()
        timer = loop.call_later(seconds, self._wake)
        try:
            await self._dozing
        finally:
            timer.cancel()
            self._dozing = None

    def _wake(self) -> None:
        dozing, self._dozing = self._dozing, None
        if dozing is not None and not dozing.done():
            dozing.set_result(None)

    def _take_all(self, messages: list[Message]) -> None:
        try:
            while messages:
                count = self._take_run(messages) if len(messages) > 1 or self._inlet.queued else 0
                end = count + (1 if count else _ODD_ONES_AT_A_TIME)
                for message in messages[count:end]:
                    self._take(*message)
                messages = messages[end:]
        except Exception as error:  # it would end the client's reading for good
            self._inlet.crash(error)

    def _take_run(self, messages: list[Message]) -> int:
        """Submits the first messages, as far as they are JSON and come for the first time. Returns how many."""
        held, pending = self._held, b""
        bodies = [message[3] for message in messages[: max(self._inlet.window - len(held), 0)]]
        keys: list[Place] = []
        for _, reply, _, _ in messages[: count_json(bodies)]:
            tokens = reply.split(b".")
            if len(tokens) == 9:
                _, _, _, _, deliveries, sequence, _, stored_at, pending = tokens
            elif reply:
                deliveries, sequence, _, stored_at, pending = tokens[6:11]
            else:
                break
            if deliveries != b"1" or (key := Place((sequence, stored_at))) in held:
                break
            held[key] = reply
            keys.append(key)
        if not (count := len(keys)):
            return 0
        del bodies[count:]
        messages = messages[:count]
        sizes = [len(headers) + len(body) for _, _, headers, body in messages]
        self._note_arrival(sum(sizes), count, pending)
        have_ids = sum(sizes) > sum(map(len, bodies))  # ids are in headers
        arrivals = Arrivals(list(bodies), sizes, lambda at: _envelope(messages[at][0], messages[at][2]), have_ids)
        self._set_paused(False)
        self._queue.submit_run(keys, arrivals, self._ack_all)
        self._pause_at_the_limit()
        return count

    def _take(self, subject: bytes, reply: bytes, headers: bytes, body: bytes) -> None:
        if not reply:
            assert self._pulls is not None
            self._pulls.take_status(headers)
            return
        size = len(headers) + len(body)
        tokens = reply.split(b".")  # the longer form of an ack subject has a domain and an account
        deliveries, sequence, _, stored_at, pending = tokens[4:] if len(tokens) == 9 else tokens[6:11]
        key = Place((sequence, stored_at))
        self._note_arrival(size, 1, pending)
        if key in self._held:  # the server missed our progress acks, as in a restart
            self._held[key] = reply
        elif len(self._held) >= self._inlet.window:
            self._answer(reply, _HAND_BACK)
        else:
            self._held[key] = reply
            if self._paused:
                self._set_paused(False)
            name, id, meta, _ = _envelope(subject, headers)
            payload = wire.decode(body)
            if type(payload) is not Json:
                self._tell_of_raw_body(payload, name)
            self._queue.submit(key, payload, name, id, meta, None, size, 1 if deliveries == b"1" else int(deliveries))
            self._pause_at_the_limit()

    def _note_arrival(self, size: int, count: int, pending: bytes) -> None:
        assert self._pulls is not None
        self._pulls.received(size, count)
        self._more_at_server = pending != b"0"
        if self._dozing is not None:
            self._wake()

    def _pause_at_the_limit(self) -> None:
        if len(self._held) == self._consumer.info["config"]["max_ack_pending"]:
            self._set_paused(True)

    def _tell_of_raw_body(self, payload: Payload, subject: str) -> None:
        if isinstance(payload, Bytes) and not self._told_of_raw_body:
            self._told_of_raw_body = True
            self.log.warning("A message is not JSON, Avro or Arrow; such go on as text or bytes", subject=subject)

    def _hand_back(self, messages: list[Message]) -> None:
        for _, reply, _, _ in messages:
            if reply:
                self._answer(reply, _HAND_BACK)

    def _answer(self, reply: bytes, word: bytes) -> None:
        command = b"PUB %b %d\r\n%b\r\n" % (reply, len(word), word)
        if self._link.up:
            self._link.send(command)
        else:
            self._unsent.append(command)

    def _send_unsent(self) -> None:
        if not self._link.up:
            raise TransientError("not connected to NATS")
        self._link.send(b"".join(self._unsent))
        self._unsent.clear()

    def _keep_alive(self) -> None:
        if self._progress is not None:
            self._progress.cancel()
        if self._link.up:
            for reply in self._held.values():
                self._answer(reply, _IN_PROGRESS)
        pause = max(self._consumer.settings["ack_wait"] / 3e9, 0.01)
        self._progress = asyncio.get_running_loop().call_later(pause, self._keep_alive)

    def _set_paused(self, paused: bool) -> None:
        self._paused = paused
        self._inlet.set_paused(paused)

    def _lost(self) -> None:
        if self._pulls is not None:
            self._pulls.fail("lost the connection to NATS")


def _progress(info: dict[str, Any]) -> tuple[int, int]:
    return info["delivered"]["consumer_seq"], info["num_ack_pending"]


def _envelope(subject: bytes, block: bytes) -> tuple[str, str | None, dict[str, Any] | None, None]:
    id = None
    meta: dict[str, Any] | None = None
    if block and (headers := wire.read_headers(block)):
        id, meta = headers.get("Nats-Msg-Id"), {"headers": headers}
    try:
        name = subject.decode()
    except UnicodeDecodeError:
        name = subject.decode(errors="backslashreplace")
        meta = {**(meta or {}), "subject_base64": wire.as_base64(subject)}
    return name, id[wire.BASE64] if type(id) is dict else id, meta, None
