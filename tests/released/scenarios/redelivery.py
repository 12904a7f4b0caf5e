"""A JetStream message that one version has published but not acknowledged, and that the next is given again.

The default Nats-Msg-Id depends on when the server stored the message, so the server's own files are recorded.
"""

import base64

from tests.released.scenarios.workers import consumers_of, jetstream, messages_in, settled, worker
from tests.support.nats import NatsServer

FLOW = """
- nats_jetstream_subscriber: {name: orders, url: "{{env.NATS}}", subject: "in.>", max_in_flight: 1, ack_wait: 1s}
- convert: {name: lines, target_format: avro}
- nats_jetstream_publisher: {name: forward, url: "{{env.NATS}}", subject: out.lines, max_in_flight: 1}
"""
_REFUSE = """
- script: {name: refuse, code: 'if event.data.sequence >= 3 { throw "refused"; }'}
"""


async def record(release, checkout, folder):
    with NatsServer(folder / "nats") as server:
        async with jetstream(server, "in", "out") as js:
            await js.publish("in.orders", b'[{"n": 1}]', headers={"Nats-Msg-Id": "acknowledged"})
            await js.publish("in.orders", b'[{"n": 2}, {"n": 2}]', headers={"Nats-Msg-Id": "given-again"})
            with worker(folder, FLOW + _REFUSE, {"NATS": server.url}) as process:
                await settled(process, "failed", orders=1)
                assert await process.terminate() == 0
            _, *unacknowledged = await _ids(js)
            assert len(unacknowledged) == 2
            consumers = await consumers_of(js, "in")
            await js.delete_stream("out")
        server.stop()
    files = {
        file.relative_to(server.folder).as_posix(): base64.b64encode(file.read_bytes()).decode()
        for file in sorted((server.folder / "jetstream").rglob("*"))
        if file.is_file()
    }
    release.write("redelivery.json", {"flow": FLOW, "ids": unacknowledged, "consumers": consumers, "server": files})


async def resume(recording, folder):
    """The ids that the flow publishes on the recorded server, and the consumers that the server has then."""
    for name, content in recording["server"].items():
        (file := folder / "nats" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(base64.b64decode(content))
    with NatsServer(folder / "nats") as server:
        async with jetstream(server, "out") as js:
            with worker(folder, recording["flow"], {"NATS": server.url}) as process:
                await settled(process, orders=1)
                assert await process.terminate() == 0
            return await _ids(js), await consumers_of(js, "in")


async def _ids(js):
    return [message.headers["Nats-Msg-Id"] for message in await messages_in(js, "out")]
