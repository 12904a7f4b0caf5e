"""What the scenarios share. Each runs Flowgen in a child process, which is a release's or today's."""

import contextlib
import json

import nats
import yaml

from tests.support.flows import WorkerProcess, as_flow, eventually

IDENTITY = "online-shop/orders.v2"
_SHOWN = "shown "


def manifest(flow):
    """A Flow, since only that has an identity with a namespace, and a uid."""
    namespace, name = IDENTITY.split("/")
    metadata = {"name": name, "namespace": namespace, "uid": "5f0c1a52-7d1e-4a53-9b7e-0c6f6f1d2a10"}
    body = {"apiVersion": "flowgen.io/v1alpha1", "kind": "Flow", "metadata": metadata, "spec": {"flow": as_flow(flow)}}
    return yaml.safe_dump(body, sort_keys=False)


def worker(folder, flow, env, config=None):
    process = WorkerProcess(folder, flow, {"stay_up": True, **(config or {})}, env=env)
    process.file.write_text(manifest(flow))
    return process


async def settled(process, outcome="acked", **counts):
    """Waits until each named source has settled at least so many messages."""
    await process.ready(120)  # the model client's import alone takes 30 s on a busy machine
    for task, count in counts.items():

        def has_settled(task=task, count=count):
            return (process.metric("flowgen_source_messages_total", task=task, outcome=outcome) or 0) >= count

        await eventually(has_settled, what=f"'{task}' to have {outcome} {count}")


def show(name, value="event.data", **fields):
    """A task that prints a value for `shown`, and passes its event on."""
    code = f'print("{_SHOWN}" + #{{task: "{name}", value: {value}}}.to_json()); event'
    return {"script": {"name": name, "code": code, "max_in_flight": 1, **fields}}


def shown(process):
    """The printed values, by task."""
    values = {}
    for entry in process.logs(_SHOWN + "{"):
        line = json.loads(entry["message"].removeprefix(_SHOWN), parse_float=str)
        values.setdefault(line["task"], []).append(line["value"])
    return values


@contextlib.asynccontextmanager
async def jetstream(server, *new_streams):
    """Each new stream holds the subjects below its name."""
    async with await nats.connect(server.url) as client:
        js = client.jetstream()
        for name in new_streams:
            await js.add_stream(name=name, subjects=[f"{name}.>"])
        yield js


async def messages_in(js, stream):
    last = (await js.stream_info(stream)).state.last_seq
    return [await js.get_msg(stream, number) for number in range(1, last + 1)]


async def consumers_of(js, stream):
    return sorted(consumer.name for consumer in await js.consumers_info(stream))
