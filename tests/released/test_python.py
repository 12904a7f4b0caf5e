"""Tasks that were written against a release's Python names."""

import asyncio
import importlib.util

import pytest

from flowgen.errors import PermanentError
from flowgen.flows.catalogue import TASK_TYPES, StandIn
from flowgen.store.memory import MemoryBackend
from tests.support.flows import eventually, running, through

SINK = {"probe": {"name": "sink", "retry": {"max_attempts": 1}}}


@pytest.fixture
def add_task(monkeypatch):
    def add(name, task, model):
        monkeypatch.setitem(TASK_TYPES, name, StandIn(name, "", implemented_by=task, model=model))

    return add


@pytest.fixture
def documented(release):
    """The code of the release's page on adding a task."""
    spec = importlib.util.spec_from_file_location("adding_a_task", release.folder / "adding_a_task.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture
def authored():
    return importlib.import_module("tests.released.first_release_tasks")


def test_every_name_that_its_tasks_took_from_the_engine_imports(release):
    lines, broken = (release.folder / "imports.txt").read_text().splitlines(), []
    for line in lines:
        try:
            exec(line, {})
        except ImportError:
            broken.append(line)
    assert lines and broken == []


async def test_its_documented_processor_runs(documented, add_task):
    add_task("shout", documented.Shout, documented.ShoutConfig)
    async with through({"shout": {"msg": "hello, {{event.data.name}}"}}) as send:
        assert [event.data for event in await send({"name": "Ada"})] == ["HELLO, ADA"]


class Client:
    """A broker in memory."""

    def __init__(self):
        self.queue = asyncio.Queue()
        self.answers = []

    async def messages(self):
        while True:
            yield await self.queue.get()


class Message:
    def __init__(self, client, body):
        self.body = body
        self._client = client

    def ack(self):
        self._client.answers.append(("ack", self.body))

    def redeliver_later(self):
        self._client.answers.append(("again", self.body))
        self._client.queue.put_nowait(self)


def refuse_once(sink, data):
    def behave(event):
        if event.data == data and sink.data.count(data) == 1:
            raise PermanentError("refused")

    sink.behave = behave


async def test_its_documented_source_acks_and_redelivers(documented, add_task):
    client = documented.Ticks._client = Client()
    add_task("ticks", documented.Ticks, documented.TicksConfig)
    async with running([{"ticks": {"name": "ticks"}}, SINK]) as flow:
        refuse_once(flow["sink"], 2)
        for body in (b"1", b"2"):
            client.queue.put_nowait(Message(client, body))
        await eventually(lambda: len(client.answers) == 3)
    assert client.answers == [("ack", b"1"), ("again", b"2"), ("ack", b"2")]


async def test_a_source_with_a_tracker_redelivers_and_resumes_from_its_cursor(authored, add_task, logs):
    add_task("journal", authored.Journal, authored.JournalConfig)
    code = 'print(`got ${event.data}`); if event.data == "b" && ctx.cache.increment("tries") == 1 { throw "refused"; }'
    script = {"script": {"name": "take", "code": code, "retry": {"max_attempts": 1}}}
    backend = MemoryBackend()
    for lines in (["a", "b"], ["a", "b", "c"]):
        source = {"journal": {"name": "journal", "lines": lines, "backoff": ["10ms"], "max_in_flight": 1}}
        async with running([source, script], backend=backend, ready=False) as flow:
            assert await flow.finished
    assert [entry["event"] for entry in logs if entry["event"].startswith("got ")] == [
        "got a",
        "got b",
        "got b",
        "got c",
    ]


async def test_a_processor_with_attempts_goes_on_where_its_last_attempt_failed(authored, add_task):
    add_task("upload", authored.Upload, authored.UploadConfig)
    async with through({"upload": {"name": "upload", "retry": {"initial_backoff": "10ms"}}}) as send:
        assert [event.data for event in await send(["a", "b", "c"])] == [["a", "b", "c"]]
        assert send.flow["upload"].calls == ["a", "b", "b", "c"]
