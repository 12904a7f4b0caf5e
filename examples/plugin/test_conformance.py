"""Runs Flowgen's conformance suites on both tasks: `pytest examples/plugin`, with the package installed."""

import json

import pytest
from flowgen_jsonl.append import Append, AppendConfig
from flowgen_jsonl.tail import Tail, TailConfig

from flowgen.conformance import ProcessorConformance, Service, SourceConformance, Stream


class Disk:
    """A file whose folder goes away in an outage."""

    def __init__(self, parent):
        self.folder, self.away = parent / "disk", parent / "away"
        self.folder.mkdir()
        self.file = self.folder / "lines.jsonl"
        self.file.touch()

    async def stop(self):
        self.folder.rename(self.away)

    async def start(self):
        self.away.rename(self.folder)


class GrowingFile(Disk, Stream):
    stop_broker, start_broker = Disk.stop, Disk.start

    def fields(self):
        return {"path": str(self.file), "poll_interval": "10ms"}

    def add(self, lines):
        with self.file.open("ab") as file:
            file.writelines(line + b"\n" for line in lines)

    async def publish(self, numbers):
        self.add(json.dumps({"n": n}).encode() for n in numbers)

    async def publish_large(self, numbers, padding):
        self.add(json.dumps({"n": n, "padding": padding}).encode() for n in numbers)

    async def publish_oddity(self):
        self.add([b"\xff not JSON"])


class WrittenFile(Disk, Service):
    def fields(self):
        return {"path": str(self.file), "sync": False}

    def good_input(self, number):
        return {"written": number}

    async def handled(self, outputs):
        values = map(json.loads, self.file.read_bytes().splitlines())
        return [value["written"] for value in values if isinstance(value, dict) and "written" in value]


class TestTail(SourceConformance):
    task_class, config_class = Tail, TailConfig
    messages = 4000

    @pytest.fixture
    def stream(self, tmp_path):
        return GrowingFile(tmp_path)


class TestAppend(ProcessorConformance):
    task_class, config_class = Append, AppendConfig

    @pytest.fixture
    def service(self, tmp_path):
        return WrittenFile(tmp_path)
