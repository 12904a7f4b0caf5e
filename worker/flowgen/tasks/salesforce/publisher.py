"""salesforce_pubsubapi_publisher: publishes platform events, and checks the result of each."""

import base64
import time
import uuid
from collections.abc import Iterator
from typing import Any

from flowgen.api import Processor, TaskContext
from flowgen.errors import PermanentError
from flowgen.events.avro_codec import to_avro
from flowgen.events.event import Event
from flowgen.events.payloads import Json
from flowgen.events.values import ExtraColumn
from flowgen.tasks.salesforce.bus import Bus
from flowgen.tasks.salesforce.config import SalesforcePublisherConfig
from flowgen.tasks.salesforce.inputs import Records
from flowgen.tasks.salesforce.login import Login

_MAX_EVENT_BYTES = 2**20
_MAX_REQUEST_BYTES = 3 * 2**20
_MOST_EVENTS = 200
_MOST_EXTRAS = 100


class SalesforcePublisher(Processor[SalesforcePublisherConfig]):
    _bus: Bus | None = None

    def __init__(self, config: SalesforcePublisherConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._records = Records(config.payload)
        self._subject = config.topic.strip("/").replace("/", ".").lower()
        self._dropped: set[str] = set()

    async def start(self) -> None:
        self._bus = self._bus or Bus(
            Login.shared(self.context.flow, self.config.credentials_path), self.config.endpoint
        )
        await self._read_schema(self._bus)

    async def close(self) -> None:
        if self._bus:
            await self._bus.close()

    async def process(self, event: Event) -> Event | None:
        assert self._bus is not None
        now = time.time_ns() // 10**6
        schema_id, data = await self._encoded(
            self._bus, [{**record, "CreatedDate": now} for record in self._records.many(event)]
        )
        response = None
        results = self.context.progress(event, list[dict[str, Any]])
        for part in _parts(data[len(results) :]):
            events = [{"id": str(uuid.uuid4()), "schema_id": schema_id, "payload": datum} for datum in part]
            response = await self._bus.call("Publish", topic_name=self.config.topic, events=events)
            if len(response.results) != len(part):
                raise PermanentError(f"Salesforce gave {len(response.results)} results for {len(part)} events")
            results += map(_shown, response.results)
        if failed := [
            f"event {index}: {result['error']['msg']}" for index, result in enumerate(results) if result["error"]
        ]:
            raise PermanentError(f"Salesforce rejected {len(failed)} of {len(results)} events; {'; '.join(failed[:5])}")
        if response is None:
            return None
        answer = {"results": results, "schema_id": response.schema_id, "rpc_id": response.rpc_id}
        return self.output(event, Json(answer), self._subject, response.rpc_id or None)

    async def _read_schema(self, bus: Bus) -> None:
        topic = await bus.call("GetTopic", topic_name=self.config.topic)
        if not topic.can_publish:
            raise PermanentError(f"this login may not publish to {self.config.topic}")
        self._schema = (topic.schema_id, await bus.schema(topic.schema_id))
        self._read_at = time.monotonic()

    async def _encoded(self, bus: Bus, records: list[dict[str, Any]]) -> tuple[str, list[bytes]]:
        try:
            return self._fitted(records, drop_extra=False)
        except ExtraColumn as extra:
            is_news = extra.column not in self._dropped and len(self._dropped) < _MOST_EXTRAS
            if not is_news and time.monotonic() - self._read_at <= 60:
                return self._fitted(records, drop_extra=True)
        await self._read_schema(bus)  # the field may have been added since
        try:
            return self._fitted(records, drop_extra=False)
        except ExtraColumn as extra:
            if extra.column not in self._dropped and len(self._dropped) < _MOST_EXTRAS:
                self._dropped.add(extra.column)
                self.log.warning("Fields that the topic lacks are dropped", such_as=extra.column)
        return self._fitted(records, drop_extra=True)

    def _fitted(self, records: list[dict[str, Any]], drop_extra: bool) -> tuple[str, list[bytes]]:
        id, schema = self._schema
        data = [avro.datum for avro in to_avro(Json(records), schema, drop_extra=drop_extra)]
        for index, datum in enumerate(data):
            if len(datum) > _MAX_EVENT_BYTES:
                raise PermanentError(f"event {index} has {len(datum):,} bytes, and Salesforce takes 1 MB")
        return id, data


def _parts(data: list[bytes]) -> Iterator[list[bytes]]:
    part: list[bytes] = []
    size = 0
    for datum in data:
        if len(part) == _MOST_EVENTS or size + len(datum) > _MAX_REQUEST_BYTES:
            yield part
            part, size = [], 0
        part.append(datum)
        size += len(datum)
    if part:
        yield part


def _shown(result: Any) -> dict[str, Any]:
    error = {"code": result.error.code, "msg": result.error.msg} if result.HasField("error") else None
    replay_id = base64.b64encode(result.replay_id).decode()
    return {"replay_id": replay_id, "error": error, "correlation_key": result.correlation_key}
