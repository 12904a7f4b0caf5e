"""Azure's own client, against a loopback imitation of the token service and of one container."""

import asyncio
import json
import ssl
import subprocess
import sys
from os import environ

import pytest
from aiohttp import web

from flowgen.errors import PermanentError
from flowgen.tasks.object_store.stores.azure import AzureStore
from tests.support.servers import Debian, free_port, require

# In a process of its own, since aiohttp reads SSL_CERT_FILE when it is imported.
LOG_IN = """
import json, sys
from flowgen.tasks.object_store import locations
from flowgen.tasks.object_store.stores.pool import Stores
where = locations.parse("az://lake/a.csv")
for options in json.loads(sys.argv[1]):
    Stores(None, options).of(where).reach(where)
"""


@pytest.mark.parametrize("identity", ["workload", "managed"])
async def test_a_client_id_with_no_secret_names_an_identity(tmp_path, identity):
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
    command = [require("openssl", Debian("openssl")), *f"{options} -subj /CN=azure -keyout key -out crt".split()]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    (tmp_path / "token").write_text("from-kubernetes")
    asked, shown = [], set()

    async def answer(request):
        if request.path.endswith("/token"):
            asked.append({"path": request.path, **request.query, **await request.post()})
            token = {"access_token": "granted", "expires_in": 3600, "token_type": "Bearer"}
            return web.json_response({**token, "resource": "https://storage.azure.com"})
        shown.add(request.headers.get("Authorization"))
        return web.Response()

    runner, port = web.ServerRunner(web.Server(answer)), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    url = f"https://127.0.0.1:{port}"
    env = {name: value for name, value in environ.items() if not name.startswith(("AZURE_", "IDENTITY_", "MSI_"))}
    env |= {"AZURE_AUTHORITY_HOST": url, "AZURE_POD_IDENTITY_AUTHORITY_HOST": url, "NO_PROXY": "127.0.0.1"}
    env |= {"SSL_CERT_FILE": str(tmp_path / "crt"), "AZURE_CLIENT_ID": "the-pods", "AZURE_TENANT_ID": "pods-tenant"}
    login = {"azure_storage_account_name": "flowgen", "azure_endpoint": url, "azure_client_id": "ours"}
    logins = [login]
    if identity == "workload":
        env["AZURE_FEDERATED_TOKEN_FILE"] = str(tmp_path / "token")
        logins.append({**login, "azure_tenant_id": "our-tenant"})
    try:
        process = await asyncio.create_subprocess_exec(sys.executable, "-c", LOG_IN, json.dumps(logins), env=env)
        assert await process.wait() == 0
    finally:
        await runner.cleanup()
    assert shown == {"Bearer granted"}
    assert {request["client_id"] for request in asked} == {"ours"}
    if identity == "workload":
        assert [(request["path"], request["client_assertion"]) for request in asked] == [
            (f"/{tenant}/oauth2/v2.0/token", "from-kubernetes") for tenant in ("pods-tenant", "our-tenant")
        ]


@pytest.mark.parametrize("secret", [{}, {"client_secret": "s"}])
def test_a_missing_tenant_is_named(monkeypatch, tmp_path, secret):
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", "https://127.0.0.1:1")
    monkeypatch.delenv("AZURE_TENANT_ID", raising=False)
    login = {"account_name": "flowgen", "endpoint": "https://127.0.0.1:1", "client_id": "ours", **secret}
    with pytest.raises(PermanentError, match="azure_tenant_id"):
        AzureStore(login)
    AzureStore({**login, "tenant_id": "our-tenant"})
