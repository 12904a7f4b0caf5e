"""The messages and dead letters that a release left at brokers and in files."""

import base64
import json

import pyarrow
import pytest

from tests.released.releases import as_bytes, lost
from tests.released.scenarios import letters, messages, redelivery

ARROW_MARK = b"\xff" * 4


def comparable(content):
    """An Arrow stream is compared by what it holds, since its bytes may differ with the version of pyarrow."""
    if content[8:12] == ARROW_MARK and int.from_bytes(content[:8], "little") == len(content) - 8:
        return "after its length", comparable(content[8:])
    return pyarrow.ipc.open_stream(content).read_all() if content.startswith(ARROW_MARK) else content


def with_bytes(value):
    if isinstance(value, dict):
        return {key: with_bytes(item) for key, item in value.items()}
    return comparable(as_bytes(value))


async def test_its_avro_and_arrow_messages_are_read_under_the_same_names(release, kafka, tmp_path):
    recording = release.read("messages.json")
    assert await messages.read(recording, kafka, tmp_path) == recording["read"]


async def test_avro_and_arrow_are_written_as_it_wrote_them(release, kafka, tmp_path):
    recording = release.read("messages.json")
    written = await messages.write(recording["writer"], kafka, tmp_path)
    assert lost(with_bytes(recording["written"]), with_bytes(written)) == []


async def test_a_message_that_it_left_unacknowledged_is_published_with_the_same_ids(release, tmp_path):
    recording = release.read("redelivery.json")
    assert await redelivery.resume(recording, tmp_path) == (recording["ids"], recording["consumers"])


@pytest.mark.parametrize("kept_in", ["a file", "nats"])
async def test_its_letters_are_replayed(release, kept_in, tmp_path):
    recording = release.read("letters.json")
    replayed = await letters.replay(recording, release.folder / "letters.jsonl", kept_in, tmp_path)
    assert with_bytes(replayed["events"]) == with_bytes(recording["replayed"]["events"])
    assert replayed["consumers"] == (recording["replayed"]["consumers"] if kept_in == "nats" else [])


def by_subject(lines):
    found = {}
    for line in lines:
        letter = json.loads(line, parse_float=str)
        letter |= {key: "any" for key in ("failed_at", "timestamp", "error") if key in letter}
        if "base64" in letter:
            letter["base64"] = comparable(base64.b64decode(letter["base64"]))
        found[letter["subject"]] = letter
    return found


async def test_new_letters_have_all_that_its_letters_had(release, tmp_path):
    released = (release.folder / "letters.jsonl").read_bytes().splitlines()
    today = await letters.write(release.read("letters.json"), tmp_path)
    assert lost(by_subject(released), by_subject(today)) == []
