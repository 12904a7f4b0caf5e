"""The two lasting backends, read and written as an administrator would."""

import contextlib
import json

from tests.released.releases import as_bytes, as_text
from tests.released.scenarios.workers import IDENTITY, jetstream
from tests.support.configmap_store import configmap_store
from tests.support.nats import NatsServer

_BUCKETS = ("flowgen_cache", "flowgen_system")


@contextlib.contextmanager
def store_of(backend, folder, control_plane):
    """`control_plane` is a function, so that none is started for NATS."""
    if backend == "nats":
        with NatsServer(folder / "nats") as server:
            yield NatsStore(server)
    else:
        yield ConfigMapStore(control_plane(), folder)


class NatsStore:
    def __init__(self, server):
        self.config, self.env = {"cache": {"type": "nats", "url": server.url}}, {}
        self._server = server

    async def dump(self):
        """Each value, under its bucket and key."""
        async with jetstream(self._server) as js:
            buckets = {name: await js.key_value(name) for name in _BUCKETS}
            return {
                f"{name} {key}": as_text((await bucket.get(key)).value)
                for name, bucket in buckets.items()
                for key in sorted(await bucket.keys())
                if key != "_flowgen.sweep"
            }

    async def restore(self, stored):
        async with jetstream(self._server) as js:
            for stream in await js.streams_info():
                await js.delete_stream(stream.config.name)
            buckets = {name: await js.create_key_value(bucket=name) for name in _BUCKETS}
            for place, value in stored.items():
                name, key = place.split()
                await buckets[name].put(key, as_bytes(value))


class ConfigMapStore:
    def __init__(self, control_plane, folder):
        self.config, self.env = configmap_store(control_plane, IDENTITY, folder)
        self._clients = control_plane.clients.within("default")

    async def dump(self):
        """The data of each object that has any, under its name."""
        objects = self._clients.get("configmaps", "--selector=flowgen.io/role=state")["items"]
        return {body["metadata"]["name"]: body["data"] for body in objects if body.get("data")}

    async def restore(self, stored):
        for name in {*await self.dump(), *stored}:
            change = [{"op": "add", "path": "/data", "value": stored.get(name, {})}]
            self._clients.kubectl("patch", "configmap", name, "--type=json", f"--patch={json.dumps(change)}")
