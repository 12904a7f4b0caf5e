import json
from urllib.parse import quote

import pytest

from tests.support.flows import eventually
from tests.support.postgres import PACKAGES, PASSWORD, USERNAME
from tests.support.servers import require, run

WHO = "SELECT current_user AS name, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
QUICKLY = {"initial_backoff": "20ms", "max_backoff": "100ms", "max_attempts": "unlimited"}


def asking(db, ready=True, **fields):
    task = {"name": "ask", **db.fields, "query": WHO, "retry": QUICKLY, **fields}
    return db.run([{"feed": {"name": "in"}}, {"postgres_query": task}, {"probe": {"name": "sink"}}], ready=ready)


async def who(flow):
    assert (await flow["in"].send({})).failure is None
    return flow["sink"].data[-1][0]


def url(db, password=PASSWORD):
    return f"postgresql://{USERNAME}:{quote(password, safe='')}@127.0.0.1:{db.server.port}/{db.name}"


async def test_a_url_logs_in(db):
    (db.folder / "postgres.json").write_text(json.dumps({"url": url(db)}))
    async with asking(db) as flow:
        assert await who(flow) == {"name": USERNAME, "ssl": False}


async def test_a_secret_of_cloudnativepg_logs_in_as_it_is_mounted(db):
    keys = {"host": "127.0.0.1", "port": f"{db.server.port}\n", "dbname": db.name, "password": PASSWORD}
    keys |= {"user": USERNAME, "username": USERNAME, "uri": url(db), "jdbc-uri": "jdbc:", "pgpass": "x"}
    (db.folder / "app/..data").mkdir(parents=True)
    for key, value in keys.items():
        (db.folder / "app/..data" / key).write_text(value)
        (db.folder / "app" / key).symlink_to(f"..data/{key}")
    async with asking(db, credentials_path="app") as flow:
        assert (await who(flow))["name"] == USERNAME


async def test_a_wrong_password_holds_back_readiness_and_a_rotated_login_is_used(db, logs):
    db.write_login(password="hunter2")
    async with asking(db, ready=False) as flow:
        await eventually(lambda: "password authentication failed" in str(flow.worker.obstacles()))
        db.write_login()
        await flow.ready()
        assert not flow.worker.problems()
        role = db.log_in_as_new_role()
        await eventually(lambda: flow["in"].send({}) and [{"name": role, "ssl": False}] in flow["sink"].data)
    assert "hunter2" not in str(logs) and PASSWORD not in str(logs)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"host": "127.0.0.1", "password": "hunter2"}, "it gives no database or username"),
        ({"url": "postgresql://me:hunter2%@127.0.0.1/db"}, "`url` is not like"),
        ({"url": "postgresql://me:a@hunter2@127.0.0.1/db"}, "%40"),
        ({"url": "postgresql://me:hunter2/x@127.0.0.1/db"}, "%2F"),
        ({"url": "postgresql://me:hunter2@127.0.0.1/db", "ssl_mode": "verify"}, "ssl_mode"),
        ({"url": "postgresql://me:hunter2@127.0.0.1/db", "ca_certificate_path": "ca.pem"}, "there is no file"),
    ],
)
async def test_a_bad_file_is_explained_without_its_secrets(db, content, cause, logs):
    (db.folder / "postgres.json").write_text(json.dumps(content))
    async with asking(db, ready=False) as flow:
        assert not await flow.finished
    assert cause in str(logs) and "hunter2" not in str(logs)


@pytest.fixture
def with_tls(db):
    """Makes the server offer a certificate for 127.0.0.1, which is `ca.pem`."""
    run(
        *(require("openssl", PACKAGES), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem"),
        *("-out", "ca.pem", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"),
        cwd=db.folder,
    )
    db.server.give("data/server.key", (db.folder / "key.pem").read_text())
    db.server.give("data/server.crt", (db.folder / "ca.pem").read_text())
    db.sql("ALTER SYSTEM SET ssl = on")
    db.server.restart()
    yield db
    db.sql("ALTER SYSTEM RESET ssl")
    db.server.restart()


async def test_a_certificate_is_always_checked(with_tls):
    db = with_tls
    for login, cause in [
        ({}, "certificate verify failed"),
        ({"ssl_mode": "require"}, "certificate verify failed"),
        ({"host": "localhost", "ca_certificate_path": "ca.pem"}, "does not match host name"),
    ]:
        db.write_login(**login)
        async with asking(db, ready=False) as flow:
            await eventually(lambda cause=cause, flow=flow: cause in str(flow.worker.obstacles()))
    authority = {"ca_certificate_path": "ca.pem"}
    for login, fields, ssl in [(authority, {}, True), ({}, authority, True), ({"ssl_mode": "disable"}, {}, False)]:
        db.write_login(**login)
        async with asking(db, **fields) as flow:
            assert (await who(flow))["ssl"] is ssl


async def test_require_refuses_a_server_without_tls(db):
    db.write_login(ssl_mode="require")
    async with asking(db, ready=False) as flow:
        await eventually(lambda: "does not support SSL" in str(flow.worker.obstacles()))


async def test_an_outage_shows_as_a_problem_until_it_ends_and_a_restart_costs_no_attempt(db):
    async with asking(db) as flow:
        db.server.restart()
        await who(flow)
        assert not flow.stats("ask").retries
        db.server.stop()
        sent = flow["in"].send({})
        await eventually(lambda: "CannotConnect" in str(flow.worker.problems()))
        assert f"127.0.0.1:{db.server.port}" in str(flow.worker.problems())
        db.server.start()
        assert (await sent).failure is None and not flow.worker.problems()
