import asyncio
import subprocess

import pytest

from tests.support.flows import eventually, flowgen
from tests.support.mssql import Responder
from tests.support.tsql import SqlError

HOSTILE = ["x'; DROP TABLE t; --", "a\\\nb", "%s %(a)s @p2", "é😀" * 3000, "{{env.HOME}}"]


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
async def test_event_text_stays_text(server, batches_of, text):
    (batch,) = await batches_of("SELECT @p1 AS bound, N'{{event.data}}' AS quoted", "{{event.data}}", data=text)
    assert batch.to_pylist() == [{"bound": text, "quoted": text}]


async def test_text_outside_a_literal_is_refused(responder, querying):
    async with querying("SELECT {{event.data}} AS n") as flow:
        assert (await flow["in"].send("1; DROP TABLE t")).failure.permanent
    assert responder.queries == []


async def test_numbers_and_null_are_bound_exactly(server, batches_of):
    from flowgen.events.payloads import Json

    data = Json.parse(b"[9007199254740993, 12345678901234567890.123456789, null, 1e-7]")
    places = [f"{{{{event.data.[{index}]}}}}" for index in range(4)]
    (batch,) = await batches_of("SELECT @p1 AS a, @p2 AS b, @p3 AS c, @p4 AS d", *places, data=data)
    assert list(batch.to_pylist()[0].values()) == [
        "9007199254740993",
        "12345678901234567890.123456789",
        None,
        "0.0000001",
    ]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT TOP (@p1) n FROM t ORDER BY n", [0, 1]),
        ("select top(/* ) */ @p1 + @p2) n FROM t ORDER BY n", [0, 1, 2, 3, 4]),
        ("SELECT n FROM t ORDER BY n OFFSET @p1 ROWS FETCH NEXT @p2 ROWS ONLY", [2, 3, 4]),
        ("SELECT n FROM t ORDER BY n OFFSET (@p1 * @p2) ROWS", [6, 7]),
        ("SELECT n FROM t ORDER BY n OFFSET (@p1 - 1) * @p2 ROWS FETCH FIRST @p1 ROW ONLY", [3, 4]),
        ("SELECT TOP (@p1) @p1 AS n FROM t", ["2", "2"]),
        ("SELECT TOP (@p1) 'TOP (@p1)' AS n FROM t", ["TOP (@p1)"] * 2),
    ],
)
async def test_a_parameter_counts_rows_and_is_text_everywhere_else(server, batches_of, query, expected):
    server.execute(f"CREATE TABLE t (n int); INSERT INTO t VALUES {', '.join(f'({n})' for n in range(8))}")
    (batch,) = await batches_of(query, "{{event.data}}", "3", data=2)
    assert batch["n"].to_pylist() == expected


async def test_a_long_write_is_stored_before_the_ack_or_not_at_all(server, querying):
    server.execute("CREATE TABLE t (n int)")
    inserts = "".join(f"INSERT INTO t VALUES ({n});" for n in range(500))
    async with querying(
        f"SELECT 1 AS first; {inserts} INSERT INTO t VALUES (@p1)", "{{event.data}}", max_connections=1
    ) as flow:
        failure = (await flow["in"].send("no number")).failure
        assert failure.permanent and "245" in failure.message
        assert flow["sink"].events == []
        # A good event after a bad one, on the same pool.
        assert (await flow["in"].send(500)).failure is None
        assert await asyncio.to_thread(server.execute, "SELECT COUNT(*) FROM t") == [(501,)]


async def test_rows_are_streamed_under_backpressure(responder, querying):
    count = "WITH c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 20000)"
    async with querying(f"{count} SELECT n, printf('%1000d', n) AS text FROM c", batch_size=500) as flow:
        gate = flow["sink"].stall()
        sent = flow["in"].send({})
        await eventually(lambda: flow.stats("sql").emitted >= 3)
        assert responder.rows_sent < 15_000
        gate.set()
        assert (await sent).failure is None
        assert [event.payload.batch.num_rows for event in flow["sink"].events] == [500] * 40


async def test_the_pool_is_reused_bounded_and_survives_a_hang_up(responder, querying):
    async with querying("WAITFOR DELAY '00:00:00.02'", max_connections=2, max_in_flight=8, attempts=3) as flow:
        assert not any(done.failure for done in await asyncio.gather(*(flow["in"].send({}) for _ in range(8))))
        assert len(responder.logins) == 2
        responder.hang_up()
        assert (await flow["in"].send({})).failure is None


async def test_a_deadlock_is_retried_and_a_mistake_is_not(responder, querying):
    errors = [SqlError(1205, "You were chosen as the deadlock victim.", 13)]

    def fail_once(batch):
        if "sp_executesql" in batch and errors:
            raise errors.pop()

    responder.before_batch = fail_once
    async with querying("SELECT * FROM absent", attempts=5) as flow:
        assert "208" in (await flow["in"].send({})).failure.message
        assert flow.stats("sql").retries == 1


async def test_query_timeout_stops_the_query(responder, querying):
    async with querying("WAITFOR DELAY '00:01:00'", query_timeout="300ms") as flow:
        assert "query_timeout" in (await flow["in"].send({})).failure.message
        await eventually(lambda: not responder.sessions)


async def test_a_wrong_password_holds_back_readiness_and_is_not_logged(responder, querying, tmp_path, logs):
    responder.write_login(tmp_path, password="wr;ng=pass")
    async with querying("SELECT 1", ready=False) as flow:
        await eventually(lambda: "Login failed" in str(logs))
        assert flow.worker.obstacles()
        responder.login["password"] = "wr;ng=pass"
        await eventually(lambda: not flow.worker.obstacles())
    assert "wr;ng" not in str(logs)


def certificate(pem, host):
    subject = ["-subj", f"/CN={pem.stem}", "-addext", f"subjectAltName={'IP' if host[0].isdigit() else 'DNS'}:{host}"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", pem, "-out", pem, *subject]
    subprocess.run(command, check=True, capture_output=True)
    return pem


@pytest.mark.parametrize("misnamed", [None, "gateway", "node"])
async def test_a_redirect_is_followed_and_each_certificate_is_checked_by_its_own_name(
    querying, tmp_path, logs, misnamed
):
    names = {"gateway": "127.0.0.1", "node": "localhost", misnamed: "other.invalid"}
    pems = [certificate(tmp_path / f"{role}.pem", names[role]) for role in ("gateway", "node")]
    (tmp_path / "ca.pem").write_text("".join(pem.read_text() for pem in pems))
    with Responder(tmp_path, pems[0], "pässword") as gateway, Responder(tmp_path, pems[1], "pässword") as node:
        gateway.redirect = ("LocalHost", node.login["port"])
        gateway.write_login(tmp_path, ca_file="ca.pem")
        async with querying("SELECT 1", ready=not misnamed) as flow:
            if misnamed:
                await eventually(lambda: "for another host" in str(logs))
            else:
                assert (await flow["in"].send({})).failure is None
    assert [login["encrypted"] for login in node.logins] == ([] if misnamed else [True])
    assert bool(gateway.logins) == (misnamed != "gateway")
    assert ("redirects to localhost" in str(logs)) == (misnamed == "node")


async def test_a_certificate_is_checked_unless_it_is_trusted(querying, tmp_path, logs):
    pem = certificate(tmp_path / "server.pem", "localhost")
    with Responder(tmp_path, certificate=pem) as server:
        server.write_login(tmp_path, host="localhost")
        async with querying("SELECT 1", ready=False):
            await eventually(lambda: "unknown authority" in str(logs))
        assert server.logins == []
        for trust in ({"ca_file": "server.pem"}, {"trust_server_certificate": True}):
            server.write_login(tmp_path, host="localhost", **trust)
            async with querying("SELECT 1"):
                assert server.logins.pop()["encrypted"]


def test_lint_finds_a_missing_parameter(tmp_path):
    task = "mssql_query: {name: b, credentials_path: a.json, query: 'SELECT @p2', parameters: [x]}"
    (tmp_path / "flow.yaml").write_text(f"flow: {{tasks: [generate: {{name: a, count: 1}}, {task}]}}")
    result = flowgen("lint", tmp_path)
    assert result.returncode == 1 and "uses @p2" in result.stdout + result.stderr
