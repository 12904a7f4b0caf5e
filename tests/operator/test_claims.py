"""One identity on one store belongs to one Flow, and a store that has lost a Flow's state is not used by surprise."""

import dataclasses
import json
import shutil
import socket

import pytest

from flowgen.clients.kubernetes import ACCOUNT_VARIABLE
from flowgen.conformance.harness.in_process import Running
from flowgen.errors import TransientError
from flowgen.flows.resource import HAD_STATE_ANNOTATION, RIVALS_ANNOTATION, STATUS_VARIABLE
from flowgen.runtime import state_guard
from flowgen.runtime.worker import Worker
from flowgen.store.configmap_format import PARTS
from flowgen.store.interface import StateWithheld
from flowgen_operator.claims import places_of, precedence
from tests.operator.support import HOOK, SHOW, TICK, Namespace, flow, ready_condition, write
from tests.operator.test_state import state
from tests.support.configmap_store import pod_environment
from tests.support.flows import eventually, load
from tests.support.nats import NatsServer
from tests.support.servers import wait_for

CHART = "nats://flowgen-nats.flowgen-system.svc:4222"
LOGIN = "/etc/flowgen/secrets/flowgen-nats/login.json"
BACKFILL = {"generate": {"name": "backfill", "count": 1, "interval": "10ms"}}


def nats(url=CHART, **more):
    return {"type": "nats", "url": url, **more}


def notes(namespace, identity=None):
    return state(namespace, "status", identity)["metadata"]["annotations"]


@pytest.fixture
def other(cluster, namespace):
    return Namespace(cluster, f"{namespace.name}-other").create()


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (nats(), nats("flowgen-nats.flowgen-system"), True),
        (nats(credentials_path=LOGIN), nats(credentials_path=LOGIN), True),
        (nats("a.example,b.example"), nats("tls://b.example:4222"), True),
        (nats(), nats(system={"db_name": "own"}), True),
        (nats(), nats(system={"db_name": "own"}, runtime={"db_name": "also_own"}), False),
        (nats(), nats(domain="hub"), False),
        (nats(credentials_path=LOGIN), nats(credentials_path=LOGIN.replace("-nats", "-nats-shop")), False),
        (nats("nats://a:1@n.example"), nats("nats://b:1@n.example"), False),
        (nats("n.example", credentials_path="n/login.json"), nats("n.example", credentials_path="n/login.json"), False),
        (nats("nats://nats:4222"), nats("nats://nats:4222"), False),
        (nats("{{env.URL}}"), nats("{{env.URL}}"), False),
    ],
)
def test_when_the_operator_is_sure_of_one_store(first, second, same):
    assert bool(places_of(first) & places_of(second)) == same


@pytest.mark.usefixtures("operator")
class TestInACluster:
    @pytest.fixture
    def start_worker(self, cluster, tmp_path, monkeypatch):
        """The Flow's worker in this process, with its pod's variables and account. The last one started has them."""

        async def start(namespace, **cache):
            body = wait_for(lambda: namespace.get("deployments"), "the Deployment")
            pod = body["spec"]["template"]["spec"]
            [status] = [item["value"] for item in pod["containers"][0]["env"] if item["name"] == STATUS_VARIABLE]
            manifest = json.loads(
                namespace.get("configmaps", pod["volumes"][0]["configMap"]["name"])["data"]["flow.yaml"]
            )
            (folder := tmp_path / namespace.name).mkdir(exist_ok=True)
            env = pod_environment(cluster, namespace.name, pod["serviceAccountName"], folder)
            for name, value in (env | {STATUS_VARIABLE: status}).items():
                monkeypatch.setenv(name, value)
            spec = manifest["spec"]
            identity = spec.get("stateId", f"{namespace.name}/orders")
            loaded = load(
                spec["flow"],
                {"cache": spec["config"]["cache"] | cache, "stay_up": True, "http_server": {"port": 0}},
                None,
                identity,
            )
            loaded = dataclasses.replace(loaded, incarnation=manifest["metadata"]["uid"])
            return Running(Worker(loaded.app, [loaded]), identity)

        return start

    def test_the_later_flow_of_another_namespace_gets_no_pod_until_the_first_is_deleted(self, namespace, other):
        identity = f"{namespace.name}/orders"
        namespace.apply(flow(TICK, SHOW, config={"cache": nats()}, suspend=True))
        namespace.wait_for("Suspended")

        other.apply(flow(TICK, SHOW, config={"cache": nats()}, stateId=identity))

        assert f"The Flow '{identity}' already keeps" in ready_condition(other.wait_for("StateInUse"))["message"]
        assert other.get("deployments") is None
        other.apply(flow(TICK, SHOW, config={"cache": nats("another.example")}, stateId=identity))
        other.wait_for("Progressing")
        template = other.template()
        other.apply(flow(TICK, SHOW, config={"cache": nats()}, stateId=identity))
        other.wait_for("StateInUse")
        assert (other.template(), other.get("deployments")["spec"]["replicas"]) == (template, 1)
        namespace.wait_for("Suspended")
        namespace.delete("flows")
        other.wait_for("Progressing")
        assert other.template() != template

    def test_of_two_flows_that_both_ran_before_there_were_claims_the_later_is_stopped(self, namespace, other):
        identity = f"{namespace.name}/orders"
        namespace.apply(flow(TICK, SHOW, config={"cache": nats()}))
        namespace.wait_for("Progressing")
        other.apply(flow(TICK, SHOW, config={"cache": nats("another.example")}, stateId=identity))
        other.wait_for("Progressing")
        theirs = {"flowgen.io/places": notes(other, identity)["flowgen.io/places"]}

        # As if the first had been on that server too.
        namespace.apply(flow(TICK, SHOW, config={"cache": nats("another.example")}))
        namespace.wait_for("StateInUse")
        annotate(namespace, identity, theirs)
        namespace.wait_for("Progressing")
        annotate(other, identity, {"flowgen.io/places": None})

        other.wait_for("StateInUse")
        assert [each.get("deployments")["spec"]["replicas"] for each in (namespace, other)] == [1, 0]

    async def test_workers_settle_it_in_the_store_where_only_the_logins_tell(
        self, namespace, other, tmp_path, start_worker
    ):
        identity = f"{namespace.name}/orders"
        users = {"one": "{user: a, password: x}, {user: b, password: x}", "two": "{user: c, password: x}"}
        accounts = ", ".join(f"{name}: {{jetstream: on, users: [{held}]}}" for name, held in users.items())
        with NatsServer(tmp_path / "nats", f"accounts: {{{accounts}}}") as server:
            a, b, c = (server.url.replace("//", f"//{user}:x@") for user in "abc")
            namespace.apply(flow(BACKFILL, SHOW, config={"cache": nats(a)}))
            await run_backfill(await start_worker(namespace))
            other.apply(flow(BACKFILL, SHOW, config={"cache": nats(b)}, stateId=identity))
            await run_backfill(await start_worker(other, url=c))

            later = await start_worker(other)

            [problem] = await eventually(later.worker.problems)
            assert (problem.reason, later.worker.runners) == ("StateInUse", {})
            assert f"the Flow '{identity}' already keeps" in problem.message
            namespace.delete("flows")
            await run_backfill(later)
            assert notes(other, identity)[RIVALS_ANNOTATION] == "{}"

    async def test_a_worker_waits_at_emptied_config_maps_until_it_is_told_to_start_afresh(
        self, namespace, start_worker
    ):
        namespace.apply(flow(BACKFILL, SHOW))
        await run_backfill(await start_worker(namespace))
        for part in PARTS:
            write(namespace, part, None)

        worker = await start_worker(namespace)

        [problem] = await eventually(worker.worker.problems)
        assert (problem.reason, worker.worker.runners) == ("StateLost", {})
        namespace.kubectl(*problem.message.partition("run: kubectl ")[2].split())
        await run_backfill(worker)
        assert HAD_STATE_ANNOTATION in notes(namespace)

    @pytest.mark.parametrize("lacking", ["KUBERNETES_SERVICE_PORT", ACCOUNT_VARIABLE])
    async def test_on_nats_only_a_store_with_another_flows_mark_needs_the_api_server(
        self, namespace, tmp_path, start_worker, monkeypatch, lacking
    ):
        async def cut_off():
            worker = await start_worker(namespace)
            # A port where nothing listens, or a folder that does not exist.
            monkeypatch.setenv(lacking, str(closed.getsockname()[1]))
            return worker

        monkeypatch.setattr(state_guard, "SECONDS_TO_WAIT_FOR_THE_API", 0.2)
        with NatsServer(tmp_path / "nats") as server, socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            namespace.apply(flow(BACKFILL, SHOW, config={"cache": nats(server.url)}))
            await run_backfill(await cut_off())
            await (marking := await start_worker(namespace)).ready()
            await marking.stop()
            await (resumed := await cut_off()).ready()
            leases = resumed.worker.runners[f"{namespace.name}/orders"].context.state.leases
            await leases.put("flow", b'{"version": 1, "uid": "another"}')
            await resumed.stop()

            unsure = await cut_off()

            [problem] = await eventually(unsure.worker.problems)
            assert (problem.reason, unsure.worker.runners) == ("StoreUnavailable", {})
            assert "another Flow's mark" in problem.message
            await unsure.stop()

    async def test_a_short_outage_of_the_api_server_does_not_hide_a_loss(
        self, namespace, tmp_path, start_worker, monkeypatch, logs
    ):
        monkeypatch.setattr(state_guard, "SECONDS_TO_WAIT_FOR_THE_API", 5)
        with NatsServer(tmp_path / "nats") as server, socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            namespace.apply(flow(BACKFILL, SHOW, config={"cache": nats(server.url)}))
            await run_backfill(await start_worker(namespace))
            server.kill()
            shutil.rmtree(server.folder / "jetstream")
            server.start()
            worker = await start_worker(namespace)

            with monkeypatch.context() as outage:
                outage.setenv("KUBERNETES_SERVICE_PORT", str(closed.getsockname()[1]))
                await eventually(lambda: any("Waiting for the Kubernetes API" in line["event"] for line in logs))

            assert [problem.reason for problem in await eventually(worker.worker.problems)] == ["StateLost"]
            await worker.stop()

    async def test_only_state_that_was_there_is_missed_on_nats(self, namespace, tmp_path, start_worker):
        def wipe():
            server.kill()
            shutil.rmtree(server.folder / "jetstream")
            server.start()

        async def store_of(worker):
            await worker.ready()
            return worker.worker.runners[f"{namespace.name}/orders"].context.state

        with NatsServer(tmp_path / "nats") as server:
            namespace.apply(flow(HOOK, SHOW, config={"cache": nats(server.url)}))
            await store_of(stateless := await start_worker(namespace))
            await stateless.stop()
            wipe()
            store = await store_of(worker := await start_worker(namespace))
            await store.cache.put("seen", b"yes")
            await store.cache.delete("seen")
            await worker.stop()
            store = await store_of(worker := await start_worker(namespace))
            assert await store.cursors.get("new") is None
            await store.cursors.put("source", b"7")

            wipe()

            async def refusal():
                with pytest.raises(TransientError) as raised:
                    await store.cursors.get("source")
                return isinstance(raised.value, StateWithheld)

            await eventually(refusal)
            await worker.stop()
            worker = await start_worker(namespace)
            assert [problem.reason for problem in await eventually(worker.worker.problems)] == ["StateLost"]
            await worker.stop()
            await store_of(moved := await start_worker(namespace, system={"db_name": "another"}))
            await moved.stop()


@pytest.mark.parametrize("stopped", [{"suspend": True}, {"replicas": 0}])
def test_an_upgrade_does_not_stop_a_flow_for_an_older_one_that_is_stopped(stopped):
    def created(year, **spec):
        return {
            "metadata": {"namespace": "a", "name": "a", "creationTimestamp": f"{year}-01-01T00:00:00Z"},
            "spec": spec,
        }

    oldest, older, newer = created(2020, **stopped), created(2021), created(2022)
    assert sorted([oldest, newer, older], key=precedence) == [older, newer, oldest]


def annotate(namespace, identity, annotations):
    path = namespace.path("configmaps", state(namespace, "status", identity)["metadata"]["name"])
    namespace.request("PATCH", path, {"metadata": {"annotations": annotations}}, "application/merge-patch+json")


async def run_backfill(worker):
    await eventually(lambda: worker.worker.runners and worker.stats("backfill").acked == 1)
    await worker.stop()
