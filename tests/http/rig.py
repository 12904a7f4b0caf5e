"""The HTTP tasks on the real engine and real sockets, with a task below them that a test controls."""

import asyncio
import contextlib
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from multidict import CIMultiDictProxy
from yarl import URL

from flowgen.api import FlowContext, Processor, ProcessorConfig, Replies, Source
from flowgen.api.context import Shared
from flowgen.clients.credentials import Credentials
from flowgen.engine.graph import Graph, Step
from flowgen.events.payloads import Json, Payload
from flowgen.serving.config import HttpServerSettings
from flowgen.serving.listeners import Listeners
from flowgen.tasks.http.config import HttpEndpointConfig, HttpRequestConfig
from flowgen.tasks.http.endpoint import HttpEndpoint
from flowgen.tasks.http.request import HttpRequest


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


def endpoint(path="/in", method="POST", **fields):
    config = HttpEndpointConfig.model_validate({"name": "in", "endpoint": path, "method": method, **fields})
    return "http_endpoint", HttpEndpoint, config


def request(url, **fields):
    config = HttpRequestConfig.model_validate({"name": "call", "endpoint": url, "retry": {"max_attempts": 1}, **fields})
    return "http_request", HttpRequest, config


def step(process, max_in_flight=None):
    """A task whose work is `process(task, event)`."""
    task_class = type("Step", (Processor,), {"process": process})
    return "step", task_class, ProcessorConfig(name="step", max_in_flight=max_in_flight)


def echo():
    return step(lambda task, event: task.output(event, Json({"data": event.data, "meta": event.meta})))


class Stall:
    """A sink that takes one event and holds it until it is released."""

    def __init__(self):
        self.seen = []
        self.released = asyncio.Event()

        async def process(task, event):
            self.seen.append(event.data)
            await self.released.wait()

        self.step = step(process, max_in_flight=1)


class Idle(Source):
    async def run(self, inlet):
        await asyncio.Event().wait()


class Flow:
    def __init__(self, context, tasks):
        steps = [Step(*task, parents=(index - 1,) if index else ()) for index, task in enumerate(tasks)]
        self.context = context
        self.crashes = []
        self.graph = Graph(steps, context, self.crashes.append)
        self.source, self.inlet = self.graph.sources[0]
        self.running = None

    async def start(self):
        for task in self.graph.tasks:
            await task.start()
        self.graph.route_failures()

    async def run(self):
        self.running = asyncio.create_task(self.source.run(self.inlet))
        await asyncio.sleep(0)

    async def stop_pulling(self):
        if self.running:
            self.running.cancel()
            await asyncio.wait([self.running])

    async def close(self):
        await self.stop_pulling()
        self.graph.abort()
        for task in self.graph.tasks:
            await task.close()
        assert not self.crashes

    async def send(self, data=None):
        """Returns the outputs' payloads, or the failure."""
        settled, replies = asyncio.get_running_loop().create_future(), Replies()
        self.inlet.submit(data if isinstance(data, Payload) else Json(data), settled.set_result, replies=replies)
        return (await settled).failure or replies.payloads()[0]


class Rig:
    def __init__(self, folder):
        self.credentials = Credentials(folder)
        self.shared = Shared()
        self.flows = []
        self.server = {}
        self.cleanup = contextlib.AsyncExitStack()
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    @property
    def listeners(self):
        servers = {"http_server": HttpServerSettings.model_validate({"port": 0, **self.server})}
        return self.shared.get(Listeners, lambda: Listeners("127.0.0.1", servers, self.credentials))

    @property
    def port(self):
        return self.listeners.port("http_server")

    def build(self, *tasks, name="flow"):
        assert self.listeners
        self.flows.append(Flow(FlowContext(name, name, None, None, self.credentials, self.shared), tasks))
        return self.flows[-1]

    async def flow(self, *tasks, name="flow"):
        flow = self.build(*tasks, name=name)
        await flow.start()
        await flow.run()
        return flow

    async def caller(self, url, **fields):
        """A flow that makes one request for each `send`."""
        return await self.flow(("idle", Idle, endpoint()[2]), request(url, **fields))

    async def call(self, path="/in", method="POST", **options):
        url = URL(f"http://127.0.0.1:{self.port}{path}", encoded=True)
        async with self.session.request(method, url, **options) as response:
            response.content_bytes = await response.read()
            return response

    async def status(self, *arguments, **options):
        return (await self.call(*arguments, **options)).status

    async def result(self, *arguments, **options):
        response = await self.call(*arguments, **options)
        assert response.status == 200, response.content_bytes
        return await response.json()

    async def begin(self, length, body=b"", headers=""):
        """Sends a request's head and some of its body, and returns the connection."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.cleanup.callback(writer.close)
        writer.write(f"POST /in HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n{headers}\r\n".encode() + body)
        return reader, writer

    async def receiver(self, respond=None, ssl=None):
        receiver = Receiver(respond)
        runner = web.ServerRunner(web.Server(receiver.handle, access_log=None, handler_cancellation=True))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ssl).start()
        receiver.port = runner.addresses[0][1]
        receiver.url = f"http://127.0.0.1:{receiver.port}"
        self.cleanup.push_async_callback(runner.cleanup)
        return receiver

    async def close(self):
        for flow in self.flows:
            await flow.close()
        await self.session.close()
        await self.cleanup.aclose()
        await self.shared.close()


async def status_of(reader):
    async with asyncio.timeout(10):
        return int((await reader.readuntil(b"\r\n\r\n")).split()[1])


@dataclass
class Received:
    method: str
    target: str
    headers: CIMultiDictProxy
    body: bytes


class Receiver:
    """A server that records requests. `respond` takes the latest and returns a response or a coroutine."""

    def __init__(self, respond):
        self.requests = []
        self.respond = respond or (lambda received: web.json_response({"ok": True}))

    @property
    def last(self):
        return self.requests[-1]

    async def handle(self, request):
        received = Received(request.method, request.raw_path, request.headers, await request.read())
        self.requests.append(received)
        response = self.respond(received)
        return await response if asyncio.iscoroutine(response) else response
