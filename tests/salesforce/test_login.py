import json

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from flowgen.tasks.salesforce.credentials import OrgCredentials
from tests.salesforce.conftest import Salesforce
from tests.salesforce.test_pubsub import add, numbers, reading
from tests.support.flows import eventually, running, through
from tests.support.servers import free_port
from tests.support.web import answering

KEY, OTHER_KEY = (rsa.generate_private_key(65537, 2048) for _ in range(2))
QUERY = {"query": "SELECT Name FROM Account"}


def pem(key, password=None):
    encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption).decode()


@pytest.fixture
def signing(org, tmp_path):
    org.public_key = KEY.public_key()

    def make(**fields):
        login = {"client_id": "consumer", "username": org.USER, "instance_url": org.url, "private_key": pem(KEY)}
        return Salesforce(login | fields, org.endpoint, tmp_path)

    return make


async def test_a_jwt_serves_rest_and_pubsub_and_is_renewed(org, signing):
    salesforce = signing()
    async with through(salesforce.task("restapi_query", **QUERY)) as send:
        await send()
        org.expire_tokens()
        assert (await send())[0].data["records"] == []
    assert len(org.assertions) == 2
    add(org, 1)
    async with reading(salesforce, durable={"replay_preset": "earliest"}) as flow:
        await eventually(lambda: numbers(flow) == [1])
        org.expire_tokens()
        add(org, 2)
        await eventually(lambda: numbers(flow) == [1, 2])


async def test_a_key_beside_the_file_may_be_encrypted_saved_on_windows_and_rotated(org, signing, tmp_path):
    (tmp_path / "app.key").write_text(pem(KEY, b"phrase"), "utf-8-sig", newline="\r\n")
    salesforce = signing(private_key=None, private_key_file="app.key", private_key_password="phrase")
    async with through(salesforce.task("restapi_query", **QUERY)) as send:
        (tmp_path / "app.key").write_text(pem(OTHER_KEY, b"phrase"))
        org.public_key = OTHER_KEY.public_key()
        org.expire_tokens()
        await send()
    assert org.logins == 2


async def test_calls_go_to_the_org_that_a_shared_login_host_names(org, signing):
    org.audience, port = "https://test.salesforce.com", free_port()

    async def login_host(request):
        return org._log_in(await request.post())

    async with answering(login_host, port):
        await signing(instance_url=f"http://127.0.0.1:{port}", audience=org.audience).run("restapi_query", **QUERY)
    assert len(org.calls) == 1


@pytest.mark.parametrize(
    ("host", "audience"),
    [
        ("acme.my", "login"),
        ("acme-dev-ed.develop.my", "login"),
        ("sandbox.my", "login"),
        ("login", "login"),
        ("test", "test"),
        ("acme--uat.sandbox.my", "test"),
        ("acme--uat.cs42.my", "test"),
        ("site-power-1.scratch.my", "test"),
    ],
)
def test_the_audience_follows_the_kind_of_org(host, audience, tmp_path):
    url = f"https://{host}.salesforce.com"
    form = OrgCredentials(client_id="a", username="b", private_key=pem(KEY), instance_url=url).token_request(tmp_path)
    claims = jwt.decode(form["assertion"], options={"verify_signature": False})
    assert claims["aud"] == f"https://{audience}.salesforce.com"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"username": "other@example.com"}, "Pre-authorize"),
        ({"audience": "https://example.com"}, "Set audience"),
        ({"client_id": "other"}, "consumer key"),
        ({"private_key": pem(OTHER_KEY)}, "certificate of this private key"),
        ({"private_key": pem(KEY)[:900]}, "not a private key in PEM format"),
        ({"private_key": pem(ec.generate_private_key(ec.SECP256R1()))}, "not an RSA key"),
        ({"private_key": pem(KEY, b"phrase")}, "needs private_key_password"),
        ({"private_key": pem(KEY, b"phrase"), "private_key_password": "mistyped"}, "private_key_password is wrong"),
        ({"private_key": None, "private_key_file": "absent.key"}, "absent.key: No such file"),
        ({"private_key": None, "private_key_file": pem(KEY)}, "the key itself goes in private_key"),
        ({"username": None}, "needs username"),
        ({"client_secret": "mistyped"}, "exactly one of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_failed_login_names_its_cause_and_no_secret(org, signing, logs, fields, cause):
    task = signing(**fields).task("restapi_query", name="query", **QUERY)["salesforce_restapi_query"]
    async with running([{"feed": {"name": "in"}}, {"salesforce_restapi_query": task}], ready=False):
        await eventually(lambda: cause in str(logs))
    key = fields.get("private_key") or pem(KEY)
    secrets = ["mistyped", key.splitlines()[2], *(assertion.rpartition(".")[2][:40] for assertion in org.assertions)]
    assert not [secret for secret in secrets if secret in str(logs)]


async def test_username_and_password_load_with_one_warning(org, fake, tmp_path, logs):
    (tmp_path / "salesforce.json").write_text(json.dumps(org.login | {"username": "ada", "password": "open-sesame"}))
    async with through(fake.task("restapi_query", **QUERY)) as send:
        org.expire_tokens()
        await send()
    assert (org.logins, str(logs).count("ignores username and password")) == (2, 1)
    assert "open-sesame" not in str(logs)
