"""The Pub/Sub API of the fake org."""

import asyncio
import functools
import hashlib
import io
import json
import time
from collections import defaultdict

import fastavro
import grpc

from flowgen.tasks.salesforce.bus import SERVICE, messages_of
from tests.support.servers import free_port

STAMPS = [{"name": "CreatedDate", "type": "long"}, {"name": "CreatedById", "type": "string"}]
NUMBER = {
    "type": "record",
    "name": "Number__e",
    "fields": [*STAMPS, {"name": "n__c", "type": ["null", "double"], "default": None}],
}
REPLAY_ERROR = (("error-code", "sfdc.platform.eventbus.grpc.subscription.fetch.replayid.corrupted"),)


def replay_id(index):
    """Opaque: they do not sort in the order of events."""
    return hashlib.sha256(b"%d" % index).digest()[:2] + index.to_bytes(6)


class Bus:
    def __init__(self, org):
        self._org = org
        self.port = free_port()
        self.topics = {}
        self.schemas = {}
        self.events = defaultdict(list)
        self.expired = 0  # how many of each topic's first events are gone
        self.commits = {}  # by managed subscription, the number of events done
        self.subscriptions = []  # the first request of each
        self.publishes = []  # the number of events in each
        self.keepalive_seconds = 0.2
        self.seconds_to_ask_again = 60
        self.dropped_as_idle = 0
        self._changed = asyncio.Event()
        self.define("/event/Number__e", NUMBER)

    def define(self, topic, schema):
        text = json.dumps(schema)
        self.topics[topic] = id = hashlib.sha256(text.encode()).hexdigest()[:22]
        self.schemas[id] = text

    def add(self, topic, records):
        schema = fastavro.parse_schema(json.loads(self.schemas[self.topics[topic]]))
        for record in records:
            stamps = {"CreatedDate": int(time.time() * 1000), "CreatedById": "005000000000001"}
            fastavro.schemaless_writer(datum := io.BytesIO(), schema, stamps | record)
            self.append(topic, self.topics[topic], datum.getvalue())

    def append(self, topic, schema_id, payload):
        events = self.events[topic]
        events.append({"id": f"event-{len(events)}", "schema_id": schema_id, "payload": payload})
        self.wake()
        return replay_id(len(events))

    def wake(self):
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()

    async def start(self):
        handlers = {}
        for method in SERVICE.methods:
            request, response = messages_of(method.name)
            kind = (
                grpc.stream_stream_rpc_method_handler
                if method.server_streaming
                else grpc.unary_unary_rpc_method_handler
            )
            answer = functools.partial(self._subscribe if method.server_streaming else self._unary, method.name)
            handlers[method.name] = kind(
                answer, request.FromString, lambda fields, kind=response: kind(**fields).SerializeToString()
            )
        self._server = grpc.aio.server(options=[("grpc.max_receive_message_length", 4 * 2**20)])
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)])
        self._server.add_insecure_port(f"127.0.0.1:{self.port}")
        await self._server.start()

    async def stop(self):
        await self._server.stop(None)

    async def _admit(self, context):
        given = dict(context.invocation_metadata())
        right_org = (given.get("instanceurl"), given.get("tenantid")) == (self._org.url, self._org.ID)
        if given.get("accesstoken") not in self._org.tokens or not right_org:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "An authentication exception occurred.")

    async def _unary(self, method, request, context):
        await self._admit(context)
        if method == "GetSchema":
            return {"schema_json": self.schemas[request.schema_id], "schema_id": request.schema_id}
        if (topic := request.topic_name) not in self.topics:
            await context.abort(grpc.StatusCode.NOT_FOUND, f"No such topic {topic}")
        if method == "GetTopic":
            return {"can_subscribe": True, "can_publish": topic.startswith("/event/"), "schema_id": self.topics[topic]}
        self.publishes.append(len(request.events))
        return {
            "results": [self._publish(topic, event) for event in request.events],
            "rpc_id": f"rpc-{len(self.publishes)}",
        }

    def _publish(self, topic, event):
        record = fastavro.schemaless_reader(io.BytesIO(event.payload), json.loads(self.schemas[event.schema_id]))
        if len(event.payload) > 2**20 or not record["CreatedById"].startswith("005"):
            return {"error": {"code": "PUBLISH", "msg": "CreatedById is no user"}, "correlation_key": event.id}
        return {"replay_id": self.append(topic, event.schema_id, event.payload), "correlation_key": event.id}

    async def _subscribe(self, method, requests, context):
        await self._admit(context)
        requests = aiter(requests)
        self.subscriptions.append(first := await anext(requests))
        topic, sent = await self._start(method, first, context)
        events, wanted, commits = self.events[topic], min(first.num_requested, 100), []

        async def listen():
            nonlocal wanted
            async for request in requests:
                wanted = min(wanted + request.num_requested, 100)
                if method == "ManagedSubscribe" and request.HasField("commit_replay_id_request"):
                    commits.append(request.commit_replay_id_request)
                self.wake()

        listening, last = asyncio.create_task(listen()), time.monotonic()
        try:
            while True:
                await self._admit(context)
                changed, response = self._changed, {}
                if commits:
                    commit, commits[:] = commits[-1], []
                    self.commits[first.developer_name] = int.from_bytes(commit.replay_id[2:])
                    answer = {"commit_request_id": commit.commit_request_id, "replay_id": commit.replay_id}
                    # Nothing promises that the events up to this id have been sent.
                    await context.write({"commit_response": answer, "latest_replay_id": replay_id(len(events))})
                    continue
                if batch := events[sent : sent + wanted]:
                    response["events"] = [
                        {"event": event, "replay_id": replay_id(index)} for index, event in enumerate(batch, sent + 1)
                    ]
                    sent, wanted = sent + len(batch), wanted - len(batch)
                if batch or (wanted and time.monotonic() - last > self.keepalive_seconds):
                    last = time.monotonic()
                    await context.write(
                        response | {"latest_replay_id": replay_id(sent), "pending_num_requested": wanted}
                    )
                    continue
                if not wanted and time.monotonic() - last > self.seconds_to_ask_again:
                    self.dropped_as_idle += 1
                    await context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "No fetch request came in time.")
                timer = asyncio.get_running_loop().call_later(0.1, changed.set)
                await changed.wait()
                timer.cancel()
                if changed is self._changed:
                    self.wake()
        finally:
            listening.cancel()

    async def _start(self, method, first, context):
        if first.num_requested < 1:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "num_requested must be above zero")
        if method == "ManagedSubscribe":
            found = [
                one
                for one in self._org.data.of("ManagedEventSubscription")
                if one["DeveloperName"] == first.developer_name
            ]
            if not found:
                await context.abort(grpc.StatusCode.NOT_FOUND, "No such managed subscription")
            topic, preset = found[0]["Metadata"]["topicName"], found[0]["Metadata"]["defaultReplay"]
            return topic, self.commits.get(first.developer_name, len(self.events[topic]) if preset == "LATEST" else 0)
        sent = [len(self.events[first.topic_name]), self.expired, int.from_bytes(first.replay_id[2:])][
            first.replay_preset
        ]
        if first.replay_preset == 2 and (first.replay_id != replay_id(sent) or sent < self.expired):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "The Replay ID validation failed.", REPLAY_ERROR)
        return first.topic_name, sent
