"""Which login the Flows of a namespace get when it is given a NATS account."""

from tests.operator.support import SHOW, TICK, flow
from tests.operator.test_upgrades import chart, operator_with, settled, until  # noqa: F401


def test_new_flows_get_the_accounts_login_and_one_with_state_keeps_its_own(namespace, operator_with, monkeypatch):  # noqa: F811
    own = f"flowgen-nats-{namespace.name}"
    with operator_with(chart("flowgen-nats")):
        namespace.apply(flow(TICK, SHOW, name="earlier"))
        until(namespace, settled)

    monkeypatch.setenv("FLOWGEN_NATS_ACCOUNTS", namespace.name)
    with operator_with(chart("flowgen-nats")):
        namespace.apply(flow(TICK, SHOW, name="later"))
        statuses = until(namespace, lambda found: settled(found) and "nextStore" in found["earlier"])

    assert statuses["earlier"]["nextStore"] == statuses["later"]["store"]
    for name, secret in {"earlier": "flowgen-nats", "later": own}.items():
        volumes = namespace.get("deployments", name)["spec"]["template"]["spec"]["volumes"]
        assert [volume["secret"]["secretName"] for volume in volumes if "secret" in volume] == [secret]
        assert statuses[name]["store"]["credentials"]["secret"] == secret
