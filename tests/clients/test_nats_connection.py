import asyncio
import base64
import binascii
import contextlib
import hashlib
import json
import subprocess
import time

import nats.errors
import nkeys
import pytest

from flowgen.clients.credentials import Credentials
from flowgen.clients.nats import close, connect, explain
from flowgen.errors import PermanentError, TransientError
from tests.support.flows import eventually
from tests.support.nats import NatsServer
from tests.support.servers import Debian, free_port, require
from tools.processes import freeze

OPERATOR, ACCOUNT, USER = 14 << 3, 0, 20 << 3


class Key:
    def __init__(self, role, name):
        raw = bytes([18 << 3 | role >> 5, (role & 31) << 3]) + hashlib.sha256(name.encode()).digest()
        self.seed = base64.b32encode(raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")).decode().rstrip("=")
        self._pair = nkeys.from_seed(bytearray(self.seed.encode()))
        self.public = self._pair.public_key.decode()

    def issue(self, subject, kind, **claims):
        def encode(raw):
            return base64.urlsafe_b64encode(raw).decode().rstrip("=")

        body = {"iss": self.public, "sub": subject.public, "iat": int(time.time())}
        parts = ({"typ": "JWT", "alg": "ed25519-nkey"}, body | {"nats": {"type": kind, "version": 2, **claims}})
        signed = ".".join(encode(json.dumps(part).encode()) for part in parts)
        return f"{signed}.{encode(self._pair.sign(signed.encode()))}"


ALICE, BOB = Key(USER, "alice"), Key(USER, "bob")


def by_password(password):
    return f'authorization {{user: me, password: "{password}"}}'


def by_nkey(key):
    return f"authorization {{users: [{{nkey: {key.public}}}]}}"


@pytest.fixture
async def log_in(tmp_path):
    clients = []

    async def log_in(url, login=None, **callbacks):
        if login is not None:
            (tmp_path / "login").write_bytes((login if isinstance(login, str) else json.dumps(login)).encode())
        clients.append(await connect(url, Credentials(tmp_path), None if login is None else "login", "t", **callbacks))
        return clients[-1]

    yield log_in
    for client in clients:
        await close(client)


async def echoes(client):
    subscription = await client.subscribe("echo")
    await client.publish("echo", b"hello")
    return (await subscription.next_msg(5)).data == b"hello"


@pytest.mark.parametrize(
    ("config", "good", "bad"),
    [
        (by_password("s3cret"), {"user": "me", "password": "s3cret"}, {"username": "me", "password": "hunter2"}),
        ('authorization {token: "s3cret"}', '\ufeff{"token": "s3cret"}\r\n', {"token": "hunter2"}),
        (by_nkey(ALICE), {"nkey": {"seed": ALICE.seed}}, {"nkey": {"seed": BOB.seed}}),
        (by_nkey(ALICE), f"{ALICE.seed}\n", BOB.seed),
    ],
    ids=["password", "token", "nkey", "seed"],
)
async def test_logins(tmp_path, log_in, config, good, bad):
    with NatsServer(tmp_path, config) as server:
        assert await echoes(await log_in(server.url, good))
        for login in (bad, None):
            with pytest.raises(TransientError) as refusal:
                await log_in(server.url, login)
            assert str(refusal.value) == f"cannot connect to NATS at 127.0.0.1:{server.port}: Authorization Violation"


async def test_a_creds_file(tmp_path, log_in):
    operator, system, account = Key(OPERATOR, "o"), Key(ACCOUNT, "system"), Key(ACCOUNT, "a")
    limits = dict.fromkeys(("subs", "data", "payload"), -1)
    accounts = {key.public: operator.issue(key, "account", limits=limits | {"conn": -1}) for key in (system, account)}
    config = f"""
        operator: {operator.issue(operator, "operator")}
        system_account: {system.public}
        resolver: MEMORY
        resolver_preload: {json.dumps(accounts)}
    """

    def creds(seed):
        return (
            f"-----BEGIN NATS USER JWT-----\r\n{account.issue(ALICE, 'user', **limits)}\r\n"
            "------END NATS USER JWT------\r\n\r\n*** IMPORTANT ***\r\n\r\n"
            f"-----BEGIN USER NKEY SEED-----\r\n{seed}\r\n------END USER NKEY SEED------\r\n"
        )

    with NatsServer(tmp_path, config) as server:
        assert await echoes(await log_in(server.url, creds(ALICE.seed)))
        (tmp_path / "user.creds").write_text(creds(ALICE.seed))
        assert await echoes(await log_in(server.url, {"creds_file": "user.creds"}))
        with pytest.raises(TransientError, match="Authorization Violation"):
            await log_in(server.url, creds(BOB.seed))


async def test_a_password_in_the_url_is_used_and_never_shown(tmp_path, log_in, logs):
    with NatsServer(tmp_path, by_password("s3cret@,")) as server:
        reconnected = asyncio.Event()
        await log_in(f"me:s3cret%40%2C@127.0.0.1:{server.port}", on_reconnect=reconnected.set)
        server.restart()
        await reconnected.wait()
        for url in (f"nats://me:s3cret@127.0.0.1:{server.port}", "nats://me:s3cret/1@127.0.0.1", "http://s3cret@x"):
            with pytest.raises((TransientError, PermanentError)) as refusal:
                await log_in(url)
            assert "s3cret" not in str(refusal.value)
    assert logs
    assert "s3cret" not in str(logs)


async def test_tls_with_a_client_certificate(tmp_path, log_in):
    openssl = require("openssl", Debian("openssl"))
    for name in ("server", "client"):
        options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
        files = f"-subj /CN={name} -keyout {name}.key -out {name}.crt"
        subprocess.run([openssl, *options.split(), *files.split()], cwd=tmp_path, check=True, capture_output=True)
    config = f"""
        tls {{cert_file: "{tmp_path}/server.crt", key_file: "{tmp_path}/server.key"
              ca_file: "{tmp_path}/client.crt", verify: true}}
        authorization {{token: s3cret}}
    """
    tls = {"ca_file": "server.crt", "cert_file": "client.crt", "key_file": "client.key"}
    with NatsServer(tmp_path, config) as server:
        reconnected = asyncio.Event()
        client = await log_in(server.url, {"token": "s3cret", "tls": tls}, on_reconnect=reconnected.set)
        server.restart()
        await reconnected.wait()
        assert await echoes(client)
        with pytest.raises(TransientError, match="certificate is not trusted"):
            await log_in(server.url, {"token": "s3cret", "tls": tls | {"ca_file": "client.crt"}})
        with pytest.raises(TransientError, match="wants a client certificate"):
            await log_in(server.url, {"token": "s3cret", "tls": {"ca_file": "server.crt"}})
        with pytest.raises(PermanentError, match=r"cannot load client\.crt and server\.key"):
            await log_in(server.url, {"tls": tls | {"key_file": "server.key"}})


async def test_tls_is_not_given_up_for_a_server_without_it(nats_server, log_in):
    for url, login in ((nats_server.url.replace("nats:", "tls:"), None), (nats_server.url, {"tls": {}})):
        with pytest.raises(TransientError, match="secure connection"):
            await log_in(url, login)


async def test_a_withdrawn_login_is_replaced_from_the_file(tmp_path, log_in, logs):
    with NatsServer(tmp_path, by_nkey(ALICE)) as server:
        seen = []
        client = await log_in(
            server.url,
            ALICE.seed,
            on_disconnect=lambda: seen.append("lost"),
            on_reconnect=lambda: seen.append("back"),
        )
        (tmp_path / "login").write_text("{")
        server.config = by_nkey(BOB)
        server.reload()
        await eventually(lambda: "is not valid" in str(logs))
        (tmp_path / "login").write_text(BOB.seed)
        await eventually(lambda: seen == ["lost", "back"])
        assert await echoes(client)


async def test_any_of_several_servers_will_do(tmp_path, log_in):
    with NatsServer(tmp_path / "a") as first:
        second = NatsServer(tmp_path / "b")
        client = await log_in(f"{second.url}, {first.url},")
        with second:
            first.kill()
            await eventually(lambda: client.is_connected and client.connected_url.port == second.port)
            assert await echoes(client)
        with pytest.raises(TransientError, match=f"{first.port},127.0.0.1:{second.port}: connection refused$"):
            await log_in(f"{first.url},{second.url}")


@pytest.mark.parametrize(
    ("login", "reason"),
    [
        ({}, "give one of"),
        ({"token": "hunter2", "user": "me", "password": "hunter2"}, "give one of"),
        ({"password": "hunter2"}, "go together"),
        ({"tokn": "hunter2"}, "tokn"),
        ({"nkey": {"seed": "hunter2"}}, "start with SU"),
        ("hunter2", "Invalid JSON"),
        ({"tls": {"ca_file": "nowhere.crt"}}, "cannot load nowhere.crt"),
    ],
)
async def test_a_bad_credentials_file_is_named_before_connecting(log_in, login, reason):
    with pytest.raises(PermanentError, match=reason) as refusal:
        await log_in(f"127.0.0.1:{free_port()}", login)
    assert "hunter2" not in str(refusal.value)


async def test_closing_does_not_wait_for_a_frozen_server(nats_server, log_in):
    client = await log_in(nats_server.url)
    freeze(nats_server.process.pid)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.2):
            await asyncio.gather(*(client.publish("big", b"x" * 1_000_000) for _ in range(30)))
    await asyncio.wait_for(close(client), 10)
    assert client.is_closed


async def test_errors_are_sorted_by_whether_trying_again_can_help(nats_server, log_in):
    client = await log_in(nats_server.url)
    jetstream = client.jetstream()
    await jetstream.add_stream(name="small", subjects=["small"], max_msg_size=10)
    await jetstream.add_stream(name="full", subjects=["full"], max_bytes=10, discard="new")
    for attempt, kind in (
        (jetstream.publish("no.stream", b""), TransientError),
        (jetstream.stream_info("missing"), TransientError),
        (jetstream.publish("full", b"x" * 20), TransientError),
        (jetstream.publish("small", b"x" * 20), PermanentError),
        (client.publish("big", b"x" * 2**21), PermanentError),
        (client.publish("a b", b""), PermanentError),
    ):
        with pytest.raises(nats.errors.Error) as failure:
            await attempt
        assert isinstance(explain(failure.value), kind), failure.value
