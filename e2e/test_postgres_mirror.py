"""The mirror example as a Flow, between two databases of a server that runs beside the rig."""

import json
import tempfile
from pathlib import Path

import pytest

from e2e.flow_status import apply_and_wait, flow
from soak.postgres_workload import TABLES, Workload, create_tables
from tests.support.flows import example
from tests.support.mirroring import contents
from tests.support.postgres import Database, PostgresServer
from tools.processes import wait_for
from tools.rig.isolation import NODE_ADDRESS, POD_RANGE

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("operator")]


class ServerBesideTheRig(PostgresServer):
    """Pods reach it at the node's address, and the test, which is outside the rig's network, through a socket file."""

    def __init__(self, rig, sockets):
        rules = sockets / "pg_hba.conf"
        rules.write_text(f"local all all scram-sha-256\nhost all all {POD_RANGE} scram-sha-256\n")
        sockets.chmod(0o777)
        super().__init__(listen_addresses=NODE_ADDRESS, unix_socket_directories=sockets, hba_file=rules)
        self.launcher = [rig.enter]
        self._sockets = sockets

    def connect(self, database="postgres", **options):
        return super().connect(database, host=str(self._sockets), **options)


@pytest.fixture
def databases(cluster, tmp_path):
    if cluster.rig is None:
        pytest.skip("This test runs PostgreSQL beside the rig, and cannot on a cluster of yours.")
    with tempfile.TemporaryDirectory() as sockets, ServerBesideTheRig(cluster.rig, Path(sockets)) as server:
        # They end with the server.
        yield [Database(server, tmp_path).__enter__() for _ in range(2)]


def test_a_change_of_leader_loses_nothing(namespace, databases):
    source, target = databases
    create_tables(source, target, rows=1000)
    for name, database in (("shop", source), ("reports", target)):
        login = {"login.json": json.dumps(database.login(host=NODE_ADDRESS))}
        namespace.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": login})
    secrets = [{"secret": "shop"}, {"secret": "reports"}]
    apply_and_wait(
        namespace, flow("mirror", example("postgres-mirror/mirror.yaml")["tasks"], replicas=2, credentials=secrets)
    )

    def reader():
        query = "SELECT host(client_addr) FROM pg_stat_replication JOIN pg_replication_slots ON active_pid = pid"
        return next((address for (address,) in source.sql(query + " WHERE slot_name = 'shop_mirror'")), None)

    def is_equal():
        return all(contents(target, f"mirror.{table}") == contents(source, table) for table in TABLES)

    def until_a_new_row_arrives(id):
        source.sql("INSERT INTO items VALUES (%s, nextval('codes'))", id)
        wait_for(lambda: target.sql("SELECT FROM mirror.items WHERE id = %s", id), "a new row to arrive")

    wait_for(is_equal, "the copy")
    until_a_new_row_arrives(10**9)
    copies = target.sql("SELECT DISTINCT copy_lsn FROM flowgen_mirror")
    workload = Workload(source, seed=1, rows=1000, changes=300_000, seconds=300)
    workload.start()
    try:
        until_a_new_row_arrives(10**9 + 1)
        old = wait_for(reader, "the leader to read")
        pods = namespace.get("pods", "--selector=flowgen.io/flow=mirror")["items"]
        [leader] = [pod["metadata"]["name"] for pod in pods if pod["status"]["podIP"] == old]
        # The leader is stopped while a write hangs, so it leaves changes in flight.
        with target.connect() as blocker, blocker.transaction():
            blocker.execute("LOCK mirror.items")
            wait_for(lambda: target.sql("SELECT FROM pg_locks WHERE NOT granted"), "a write to wait")
            namespace.kubectl("delete", "pod", leader, "--grace-period=1", "--wait=false")
            wait_for(lambda: reader() not in (None, old), "another pod to read")
        until_a_new_row_arrives(10**9 + 2)
    finally:
        workload.is_cancelled = True
        workload.join()
    wait_for(is_equal, "the mirror to equal the source")
    assert target.sql("SELECT DISTINCT copy_lsn FROM flowgen_mirror") == copies
