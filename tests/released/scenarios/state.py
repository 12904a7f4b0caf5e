"""A flow that stops halfway, with cache entries, every kind of cursor and a lease, and goes on from what it stored."""

import contextlib
import hashlib
import json
import os
import urllib.request

from bson import ObjectId

from tests.released.scenarios.stores import store_of
from tests.released.scenarios.workers import settled, show, shown, worker
from tests.salesforce.fake_bus import NUMBER
from tests.salesforce.fake_org import Org
from tests.support.flows import as_flow
from tests.support.mongodb import MongoServer
from tests.support.servers import ControlPlane, Debian, Process, free_port, port_is_open, require, run

POD = "orders-released"
_CACHE = """
let found = #{};
for key in ctx.cache.list_keys("") { found[key] = ctx.cache.get(key); }
ctx.cache.put("seen.42", "yes");
ctx.cache.put("for a century", #{total: 1.5}, 3155760000);
ctx.cache.put("é *>=..a.b.c.d.e.f.g.h.i", "ü\\n");
let long = "";
long.pad(210, 'k');
ctx.cache.put(long, "");
ctx.cache.put("deleted", "x");
ctx.cache.delete("deleted");
#{found: found, run: ctx.cache.increment("runs")}
"""
_STALL = 'if type_of(event.data) == "array" && "stall" in event.data[0] { throw "stalled"; } event'


def _subscriber(name, topic):
    login = {"credentials_path": "salesforce.json", "endpoint": "{{env.PUBSUB}}"}
    return {"salesforce_pubsubapi_subscriber": {"name": name, **login, "topic": topic}}


FLOW = [
    *as_flow("""
    - generate: {name: tick, count: "{{env.RUNS}}", max_in_flight: 1}
    - git_sync: {name: git, repository_url: "{{env.GIT}}", path: flows}
    - oci_sync: {name: oci, depends_on: [tick], artifact: "{{env.OCI}}"}
    """)["tasks"],
    show("files", "event.data.path", depends_on=["git", "oci"]),
    {"script": {"name": "remember", "depends_on": ["tick"], "code": _CACHE}},
    show("cache"),
    *as_flow("""
    - mongodb_change_stream:
        {name: changes, db_name: shop, credentials_path: mongodb.json, initial_copy: true, copy_batch_size: 1,
         max_in_flight: 1, backoff: [1h]}
    """)["tasks"],
    {"script": {"name": "stall", "code": _STALL}},
    show("documents", "[event.meta.operation_type, event.data]"),
    _subscriber("busy", {"name": "/event/Busy__e", "durable_consumer_options": {"replay_preset": "earliest"}}),
    show("busy_events", "event.data.n__c"),
    _subscriber("quiet", {"name": "/event/Quiet__e"}),
    show("quiet_events", "event.data.n__c"),
]


async def record(release, checkout, folder):
    with ControlPlane(_made(folder / "plane")) as plane:
        for backend in ("nats", "configmap"):
            with store_of(backend, _made(folder / backend), lambda: plane) as store:
                recording = await _stop_halfway(store, _made(folder / backend / "first"))
                recording["resumed"] = await resume(recording, store, _made(folder / backend / "second"))
            release.write(f"state_in_{backend}.json", recording)


async def _stop_halfway(store, folder):
    async with _services(folder, resuming=False) as (env, sources):
        with worker(folder, FLOW, env | store.env | {"RUNS": "2", "POD_NAME": POD}, store.config) as process:
            await settled(process, tick=2, changes=2, busy=2)
            await settled(process, "failed", changes=1)
            held = {name: value for name, value in (await store.dump()).items() if "leases" in name}
            assert await process.terminate() == 0
            assert sorted(shown(process)["files"]) == ["a.yaml", "layer-0"]
    return {"flow": FLOW, "synced": sources, "stored": await store.dump(), "held_lease": held}


async def resume(recording, store, folder):
    """What the flow does when it is started on the recorded state, and has one more run to go."""
    async with _services(folder, resuming=True) as (env, sources):
        # A sync task's cursor has a digest of the remote's address, which differs in each run.
        stored = json.dumps(recording["stored"])
        for task, digest in recording["synced"].items():
            assert digest in stored
            stored = stored.replace(digest, sources[task])
        await store.restore(json.loads(stored))
        with worker(folder, recording["flow"], env | store.env | {"RUNS": "3"}, store.config) as process:
            await settled(process, tick=1, changes=4, busy=1, quiet=1)
            assert await process.terminate() == 0
            return shown(process)


@contextlib.asynccontextmanager
async def _services(folder, resuming):
    """Gives the flow's variables, and the digests by which the sync tasks know their remotes."""
    with MongoServer(_made(folder / "mongodb")) as mongo, _registry(folder) as artifact:
        mongo.write_login(folder)
        # The recorded token is a time before all of this, so a flow that honours it is also given these as changes.
        mongo.client.shop.customers.insert_one({"_id": "ada"})
        last = {"_id": ObjectId("b" * 24), **({} if resuming else {"stall": True})}
        mongo.client.shop.orders.insert_many([{"_id": ObjectId("a" * 24)}, last])
        async with Org().serving() as org:
            (folder / "salesforce.json").write_text(json.dumps(org.login))
            org.bus.keepalive_seconds = 3600  # one would give the quiet topic a replay id
            for topic in ("/event/Busy__e", "/event/Quiet__e"):
                org.bus.define(topic, NUMBER)
            org.bus.add("/event/Busy__e", [{"n__c": number} for number in range(1, 4 if resuming else 3)])
            if resuming:
                org.bus.add("/event/Quiet__e", [{"n__c": 1, "CreatedDate": 1}, {"n__c": 2}])
            repository = _repository(folder / "repository")
            sources = {"git": f"{repository}\nmain\nflows", "oci": artifact}
            env = {"GIT": repository, "OCI": artifact, "PUBSUB": org.endpoint["endpoint"]}
            yield env, {task: hashlib.sha256(text.encode()).hexdigest() for task, text in sources.items()}


def _repository(folder):
    """Its one commit has the same id each time."""
    (_made(folder / "flows") / "a.yaml").write_text("a")
    facts = {"NAME": "test", "EMAIL": "test@example.com", "DATE": "2026-01-01T00:00:00Z"}
    env = {f"GIT_{role}_{fact}": value for role in ("AUTHOR", "COMMITTER") for fact, value in facts.items()}
    env |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for command in ("init --initial-branch=main --object-format=sha1", "add --all", "commit --message=first"):
        run("git", *command.split(), cwd=folder, env=env)
    return str(folder)


@contextlib.contextmanager
def _registry(folder):
    """Gives the name of an artifact that has the same digest each time."""
    port = free_port()
    storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
    config = folder / "registry.yml"
    config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}))
    base, kind = f"http://127.0.0.1:{port}/v2/files", "application/vnd.oci.image.manifest.v1+json"

    def send(method, url, body=None, kind="application/octet-stream"):
        with urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": kind}, method=method)) as answer:
            return answer.headers

    def blob(content, kind):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        send("PUT", f"{send('POST', f'{base}/blobs/uploads/')['Location']}&digest={digest}", content)
        return {"mediaType": kind, "digest": digest, "size": len(content)}

    command = [require("docker-registry", Debian("docker-registry")), "serve", config]
    with Process(command, folder / "registry.log", ready=lambda: port_is_open(port)):
        parts = {
            "config": blob(b"{}", "application/vnd.oci.image.config.v1+json"),
            "layers": [blob(b"b", "text/plain")],
        }
        send("PUT", f"{base}/manifests/v1", json.dumps({"schemaVersion": 2, "mediaType": kind, **parts}).encode(), kind)
        yield f"127.0.0.1:{port}/files:v1"


def _made(folder):
    folder.mkdir(parents=True)
    return folder
