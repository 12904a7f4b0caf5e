import json
from pathlib import Path

import pytest
from aiohttp import web

from flowgen.api import Bytes
from flowgen.conformance import ProcessorConformance, Service
from tests.nats.conftest import broker
from tests.support.receiver import Receiver

__all__ = ["broker"]


def numbers_among(values):
    return [value["n"] for value in values if isinstance(value, dict) and "n" in value]


class Numbers(Service):
    def good_input(self, number):
        return {"n": number}

    async def handled(self, outputs):
        return numbers_among(event.data for event in outputs)


class Scripted(Numbers):
    def __init__(self, code):
        self.code = code

    def fields(self):
        return {"code": f'if event.data == "bad" {{ throw "refused"; }} {self.code}'}

    def bad_input(self):
        return "bad"


class TestScript(ProcessorConformance):
    task_type = "script"

    @pytest.fixture(params=["ctx.meta.seen = true;", 'ctx.cache.put("last", "1", 60);'], ids=["inline", "on a thread"])
    def service(self, request):
        return Scripted(f"{request.param} event.data")


class Site(Receiver, Numbers):
    def fields(self):
        return self.task()["http_request"]

    def bad_input(self):
        return "bad"

    async def handled(self, outputs):
        return numbers_among(self.bodies)

    async def _take(self, request):
        if (body := await request.json()) == "bad":
            return web.Response(status=422)
        self.bodies.append(body)
        return web.json_response({})


class TestHttpRequest(ProcessorConformance):
    task_type = "http_request"

    @pytest.fixture
    async def service(self):
        async with Site() as site:
            yield site


class Subject(Numbers):
    def __init__(self, broker):
        self.broker = broker
        self.stop, self.start = broker.stop, broker.start

    def fields(self):
        return {"url": self.broker.url, "subject": "out.a"}

    def bad_input(self):
        return Bytes(bytes(2 * 2**20))  # more than the server's max_payload

    async def handled(self, outputs):
        bodies = [message.data for message in await self.broker.stored()]
        return numbers_among(json.loads(body) for body in bodies if body.startswith(b'{"n":'))


class TestNatsPublisher(ProcessorConformance):
    task_type = "nats_jetstream_publisher"

    @pytest.fixture
    def service(self, broker):
        return Subject(broker)


class Folder(Numbers):
    def __init__(self, path, format):
        self.path = path
        self.format = format

    def fields(self):
        return {"operation": "write", "path": self.path.as_uri(), "format": self.format}

    def bad_input(self):
        return 7 if self.format == "csv" else super().bad_input()

    async def handled(self, outputs):
        files = [Path(event.data["url"].removeprefix("file://")) for event in outputs]
        assert sorted(files) == sorted(set(files))
        texts = [file.read_text() for file in files if file.name.startswith("good-")]
        return [int(text.split()[1]) if self.format == "csv" else json.loads(text)["n"] for text in texts]


class TestObjectStoreWrite(ProcessorConformance):
    task_type = "object_store"

    @pytest.fixture(params=["auto", "csv"])
    def service(self, request, tmp_path):
        return Folder(tmp_path, request.param)
