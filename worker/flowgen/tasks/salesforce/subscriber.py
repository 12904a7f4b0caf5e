"""salesforce_pubsubapi_subscriber: a topic's events, with the position moving only past acknowledged ones."""

import asyncio
import base64
import contextlib
import time
from typing import Any

from flowgen.api import Cursor, Inlet, Source, TaskContext, Watermark
from flowgen.errors import PermanentError, TransientError, describe
from flowgen.events.payloads import Avro
from flowgen.tasks.salesforce import bitmaps, person_names
from flowgen.tasks.salesforce.bus import Bus, ReplayIdExpired, Stream
from flowgen.tasks.salesforce.config import SalesforceSubscriberConfig
from flowgen.tasks.salesforce.login import Login
from flowgen.tasks.salesforce.positions import ManagedPosition, OwnPosition, Position

# Salesforce drops a subscriber that has asked for nothing for 60 s, and sends a keepalive within 270 s.
SECONDS_A_STREAM_WAITS = 50.0
_SECONDS_OF_SILENCE = 330.0
_MOST_REQUESTED = 100
_SECONDS_TO_BE_REFUSED = 5.0
_GAP = "ReplayGap"


class SalesforceSubscriber(Source[SalesforceSubscriberConfig]):
    tells_connection = True
    _position: Position

    def __init__(self, config: SalesforceSubscriberConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._subject = config.topic.name.rpartition("/")[2].lower()
        self._has_run = False
        self._bus: Bus | None = None
        self._stream: Stream | None = None
        self._watermark: Watermark[bytes] | None = None
        self._cursor: Cursor | None = None

    async def start(self) -> None:
        config = self.config
        self._bus = self._bus or Bus(Login.shared(self.context.flow, config.credentials_path), config.endpoint)
        if not (await self._bus.call("GetTopic", topic_name=config.topic.name)).can_subscribe:
            raise PermanentError(f"this login may not subscribe to {config.topic.name}")

    async def run(self, inlet: Inlet) -> None:
        is_again, self._has_run = self._has_run, True
        cursor = await inlet.cursors.open()
        # After a lost connection the term goes on, with its unacknowledged events still in the flow.
        if cursor is not self._cursor or self._watermark is None:
            self._let_go()
            self._position = self._new_position(cursor)
            await self._position.begin()
            self._cursor = cursor
            self._watermark = inlet.open_stream(self.config.topic.name, self._position.acked)
        watermark, steady = self._watermark, None
        try:
            if is_again:
                # A quiet topic sends nothing for minutes, so another call has to show that Salesforce is back.
                assert self._bus is not None
                with contextlib.suppress(PermanentError):  # a refusal is an answer too, and subscribing will say why
                    await self._bus.call("GetTopic", topic_name=self.config.topic.name)
                steady = asyncio.get_running_loop().call_later(_SECONDS_TO_BE_REFUSED, self.connected)
            while True:
                try:
                    await self._follow(watermark)
                except ReplayIdExpired as error:
                    await self._cross_gap(watermark, error)
                except PermanentError as error:
                    raise TransientError(str(error)) from None  # a right or a subscription may yet be granted
        except asyncio.CancelledError:
            self._cursor = None
            watermark.stop()
            raise
        finally:
            if steady is not None:
                steady.cancel()

    async def finish(self) -> None:
        try:
            if self._watermark is not None:
                await self._position.finish()
        finally:
            self._let_go()

    async def close(self) -> None:
        self._let_go()
        if self._bus:
            await self._bus.close()

    def _let_go(self) -> None:
        for held in (self._watermark, self._stream):
            if held is not None:
                held.close()
        self._watermark = self._stream = None

    def _new_position(self, cursor: Cursor) -> Position:
        durable = self.config.topic.durable_consumer_options
        if durable.enabled and durable.managed_subscription:
            return ManagedPosition(durable.name or "", self.context)
        return OwnPosition(self.config.topic, cursor if durable.enabled else None, self.context)

    async def _follow(self, watermark: Watermark[bytes]) -> None:
        """Returns when the flow has held it up for so long that the stream must be opened again."""
        assert self._bus is not None
        position, wanted = self._position, min(self.config.topic.num_requested, _MOST_REQUESTED)
        await watermark.wait_for_room()
        if self._stream:
            self._stream.close()
        stream = self._stream = await self._bus.open(position.method)
        stream.send(**position.first_request(stream), num_requested=wanted)
        topic = {"topic_name": self.config.topic.name} if isinstance(position, OwnPosition) else {}
        while True:
            try:
                async with asyncio.timeout(_SECONDS_OF_SILENCE):  # wait_for may swallow a cancellation
                    response = await stream.receive()
            except TimeoutError:
                raise TransientError("Salesforce has sent no keepalive") from None
            self.connected()
            position.heard(response)
            asked_at = time.monotonic()
            if response.events:
                stream.send(**topic, num_requested=len(response.events))
            elif position.is_keepalive(response) and await position.is_new(response.latest_replay_id, None):
                watermark.pass_over(response.latest_replay_id)
            for item in response.events:
                await self._submit(watermark, item)
            if time.monotonic() - asked_at > SECONDS_A_STREAM_WAITS:
                return

    async def _submit(self, watermark: Watermark[bytes], item: Any) -> None:
        assert self._bus is not None
        schema, datum = await self._bus.schema(item.event.schema_id), item.event.payload
        if self.config.decode_bitmaps:
            try:
                datum = bitmaps.with_names(schema, datum)
            except Exception as error:  # fastavro has many for damaged data, which must not stop the stream
                self.log.warning("An event's bitmaps are left as they are", id=item.event.id, error=describe(error))
        if self.config.split_name:
            try:
                schema, datum = person_names.split(schema, datum)
            except Exception as error:  # as above
                self.log.warning("An event's Name is left as it is", id=item.event.id, error=describe(error))
        await watermark.wait_for_room()
        if await self._position.is_new(item.replay_id, payload := Avro(schema, datum)):
            meta = {"replay_id": base64.b64encode(item.replay_id).decode(), "schema_id": item.event.schema_id}
            watermark.submit(item.replay_id, payload, self._subject, item.event.id or None, meta)

    async def _cross_gap(self, watermark: Watermark[bytes], error: ReplayIdExpired) -> None:
        policy, topic = self.config.on_expired_replay_id, self.config.topic.name
        trouble = f"Salesforce no longer has the position in {topic}, so events may be missing."
        if policy == "stop" or not isinstance(self._position, OwnPosition):
            self.context.report(_GAP, f"{trouble} Nothing is read until on_expired_replay_id says where to go on.")
            raise error
        self.context.stats.gaps += 1
        self.context.report(_GAP, f"{trouble} Reading went on at its {policy} event.")
        await watermark.wait_until_done()  # or a late ack would put the lost position back
        await self._position.start_over(policy)
