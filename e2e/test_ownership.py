"""What is a Flow's stays its own: its stream, its state, and its rights until it has drained."""

import json

import pytest

from e2e.flow_status import apply_and_wait, flow, wait_until_ready
from e2e.installation import restricted_namespace
from e2e.test_rollouts import RECEIVE, TO_SHOP, pods, until_more_arrive
from flowgen.store.configmap_format import object_name
from tools.processes import wait_for

pytestmark = [pytest.mark.usefixtures("operator"), pytest.mark.long]

ON_CONFIG_MAPS = {"cache": {"type": "configmap"}}
NOT_CONNECTED = ("ClientConnectorError", "ConnectionTimeoutError")
CUT_OFF = ("ClientOSError", "ClientConnectionResetError", "ServerDisconnectedError")


def stored(namespace, name, part):
    data = namespace.get("configmap", object_name(f"{namespace.namespace}/{name}", part)).get("data", {})
    return {entry["key"]: entry["text"] for entry in map(json.loads, data.get("entries", "").splitlines())}


def message_once(namespace, name, reason):
    def look():
        ready = namespace.get("flow", name).get("status", {}).get("conditions", [{}])[0]
        return ready.get("reason") == reason and ready["message"]

    return wait_for(look, f"{name} to be {reason}", 90, 0.5)


@pytest.mark.parametrize("cascade", ["background", "foreground"])
def test_a_flow_that_is_deleted_under_load_answers_what_it_accepted_and_saves_its_cursor(namespace, shop, cascade):
    tasks = [
        RECEIVE,
        {"script": {"name": "remember", "code": 'ctx.cache.put(`n.${event.data.n}`, "yes"); event.data'}},
        {"http_request": TO_SHOP},
        {"generate": {"name": "tick", "interval": "100ms", "payload": {"tick": True}}},
        {"http_request": TO_SHOP | {"name": "deliver_tick", "depends_on": ["tick"]}},
    ]
    apply_and_wait(namespace, flow("hook", tasks, config=ON_CONFIG_MAPS))
    # The Service goes at once, so only the pod's own address keeps the load on it to the end.
    url = f"http://{pods(namespace, 'hook')[0]['status']['podIP']}:3000/in"
    shop.wait_until_reachable(url)

    def rights():
        return namespace.get("serviceaccounts,roles,rolebindings", "--selector=flowgen.io/flow=hook")["items"]

    def stopped_listening():
        return shop.send([{"method": "GET", "url": url}])[0][0] is None

    with shop.steady_load(url) as outcomes:
        until_more_arrive(shop, 30)
        namespace.kubectl("delete", "flow", "hook", f"--cascade={cascade}", "--wait=false")
        before = sum("n" in line for line in shop.received())
        wait_for(stopped_listening, "the worker to stop", 60, 0.2)

    wait_for(lambda: not rights(), "the rights to go", 60, 0.5)
    answered = [number for number, outcome in enumerate(outcomes) if outcome == 200]
    received = shop.received()
    assert len(answered) > before + 10
    # Once the worker stops, it turns new requests away. The four callers may learn of that in any order.
    assert set(outcomes[: len(answered) - 4]) == {200}
    # Each may also be cut off once, if it connects just as the port closes. No request that was sent may hang.
    cut_off = [outcome for outcome in outcomes if outcome not in (200, 503) and not outcome.startswith(NOT_CONNECTED)]
    assert len(cut_off) <= 4
    assert [outcome for outcome in cut_off if not outcome.startswith(CUT_OFF)] == []
    assert sorted(line["n"] for line in received if "n" in line) == answered
    assert stored(namespace, "hook", "cache").keys() == {f"n.{number}" for number in answered}
    cursor = json.loads(stored(namespace, "hook", "cursors")["tick"])
    assert cursor["position"]["count"] == sum("n" not in line for line in received)
    assert json.loads(stored(namespace, "hook", "leases")["leader"])["holder"] is None


def test_another_team_can_neither_shrink_a_stream_nor_take_an_identity(cluster, namespace, shop, nats):
    name, identity = namespace.namespace, f"{namespace.namespace}/orders"

    def publishing(flow_name, limit, **spec):
        stream = {"name": name, "create_or_update": True, "max_messages": limit}
        publish = {"name": "store", **nats.task_fields, "subject": f"{name}.orders", "stream": stream}
        return flow(flow_name, [RECEIVE, {"nats_jetstream_publisher": publish}], **spec)

    url = apply_and_wait(namespace, publishing("orders", 1000))["address"] + "/in"
    shop.wait_until_reachable(url)
    assert shop.post(url, [{"n": n} for n in range(50)]) == [200] * 50
    other = cluster.clients.within(f"{name}-other")
    other.apply(restricted_namespace(other.namespace), nats.secret)
    try:
        other.apply(publishing("copy", 5, stateId=identity))
        assert f"The Flow '{identity}'" in message_once(other, "copy", "StateInUse")
        apply_and_wait(other, publishing("audit", 5))
        warning = f"belongs to the flow '{identity}'"
        wait_for(lambda: warning in other.kubectl("describe", "flow", "audit"), "the warning", 30, 0.5)
        assert other.get("flow", "audit")["status"]["health"] == "Healthy"
        subscribe = {"name": "read", **nats.task_fields, "subject": f"{name}.orders"}
        namespace.apply(flow("reader", [{"nats_jetstream_subscriber": subscribe}, {"http_request": TO_SHOP}]))
        wait_for(lambda: len(shop.received()) == 50, "all the messages", 90, 0.5)

        other.apply(publishing("copy", 1000, stateId=identity))
        namespace.kubectl("delete", "flow", "orders")
        message_once(other, "copy", "Available")
    finally:
        other.kubectl("delete", "namespace", other.namespace, "--wait=false")


def test_a_backfill_whose_state_is_lost_runs_again_only_when_told(namespace, shop):
    tasks = [{"generate": {"name": "once", "count": 1, "interval": "10ms"}}, {"http_request": TO_SHOP}]
    apply_and_wait(namespace, flow("backfill", tasks, config=ON_CONFIG_MAPS))
    wait_for(lambda: '"count":1' in stored(namespace, "backfill", "cursors").get("once", ""), "the backfill")

    namespace.kubectl("delete", "configmaps", "--selector=flowgen.io/flow=backfill,flowgen.io/role=state")
    namespace.kubectl("delete", "pods", "--selector=flowgen.io/flow=backfill")

    command = message_once(namespace, "backfill", "StateLost").partition("run: kubectl ")[2]
    assert len(shop.received()) == 1
    namespace.kubectl(*command.split()[:6])
    wait_for(lambda: len(shop.received()) == 2, "the backfill to run again", 60, 0.5)
    wait_until_ready(namespace, "backfill")
