import json
import shutil

import pytest

from flowgen.conformance import SourceConformance, Stream


class Inbox(Stream):
    """Each call's files appear at once, in a subfolder. In an outage the folder is gone."""

    def __init__(self, root):
        self.root, self.folder, self.count = root, root / "inbox", 0
        self.folder.mkdir()

    def fields(self):
        return {"path": f"file://{self.folder}/**", "interval": "50ms", "min_age": "0s", "on_success": "delete"}

    def add(self, values):
        (draft := self.root / "draft").mkdir()
        for value in values:
            self.count += 1
            (draft / f"{self.count:06}.json").write_text(json.dumps(value))
        draft.rename(self.folder / f"{self.count:06}")

    async def publish(self, numbers):
        self.add({"n": n} for n in numbers)

    async def publish_large(self, numbers, padding):
        self.add({"n": n, "padding": padding} for n in numbers)

    async def publish_oddity(self):
        self.add(["\0 no map"])

    async def stop_broker(self):
        self.folder.rename(self.root / "away")

    async def start_broker(self):
        (self.root / "away").rename(self.folder)


@pytest.fixture
def stream(tmp_path):
    yield (inbox := Inbox(tmp_path))
    shutil.rmtree(inbox.folder)


class TestConformance(SourceConformance):
    task_type = "object_store_inbox"
    messages = 4000  # each is a file
