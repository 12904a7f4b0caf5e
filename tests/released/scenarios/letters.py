"""A dead letter of each payload format, and what a replay makes of it."""

from tests.released.releases import as_bytes, as_text
from tests.released.scenarios.workers import consumers_of, jetstream, manifest, messages_in, worker
from tests.support.flows import eventually, flowgen
from tests.support.nats import NatsServer

BROKEN = """
tasks:
  - nats_jetstream_subscriber: {name: orders, url: "{{env.NATS}}", subject: "in.>", backoff: [10ms]}
  - script: {name: refuse, code: 'throw "refused"'}
dead_letter:
  after: 1
  tasks:
    - nats_jetstream_publisher: {name: save, url: "{{env.NATS}}", subject: dead.orders}
"""
MENDED = """
- nats_jetstream_subscriber: {name: orders, url: "{{env.NATS}}", subject: "in.>"}
- nats_jetstream_publisher:
    name: forward
    url: "{{env.NATS}}"
    subject: out.all
    headers:
      Was: "{{event.subject}} {{event.id}} {{event.meta.headers.Region}}"
"""
_BODIES = {"json": '{"total":12345678901234567.89}', "deep": "[" * 125 + "]" * 125, "text": "plain", "bytes": "\xff\0"}


async def record(release, checkout, folder):
    bodies = _BODIES | release.read("messages.json")["written"]["nats"]
    recording = {"broken": BROKEN, "mended": MENDED, "bodies": bodies}
    letters = await write(recording, folder / "write")
    (release.folder / "letters.jsonl").write_bytes(b"".join(letter + b"\n" for letter in letters))
    recording["replayed"] = await replay(recording, release.folder / "letters.jsonl", "nats", folder / "replay")
    release.write("letters.json", recording)


async def write(recording, folder):
    with NatsServer(folder / "nats") as server:
        async with jetstream(server, "in", "dead") as js:
            for name, body in recording["bodies"].items():
                await js.publish(f"in.{name}", as_bytes(body), headers={"Nats-Msg-Id": f"id-{name}", "Region": "eu"})
            with worker(folder, recording["broken"], {"NATS": server.url}) as process:
                await process.ready()
                count = len(recording["bodies"])
                await eventually(lambda: process.metric("flowgen_source_dead_letters_total") == count)
            return [message.data for message in await messages_in(js, "dead")]


async def replay(recording, letters, kept_in, folder):
    """The events that come out, under what they were, and the consumers that the replay leaves."""
    with NatsServer(folder / "nats") as server:
        (folder / "flow.yaml").write_text(manifest(recording["mended"]).replace("{{env.NATS}}", server.url))
        async with jetstream(server, "dead", "out") as js:
            for letter in letters.read_bytes().splitlines():
                await js.publish("dead.orders", letter)
            place = f"{server.url}/dead.orders" if kept_in == "nats" else letters
            result = flowgen("replay", folder / "flow.yaml", place)
            assert result.returncode == 0, result.stdout + result.stderr
            events = {message.headers["Was"]: as_text(message.data) for message in await messages_in(js, "out")}
            return {"events": events, "consumers": await consumers_of(js, "dead")}
