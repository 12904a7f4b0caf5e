"""Fakes of the HTTP services around a Kafka cluster. Each runs on loopback for the length of an `async with` block."""

import json
import time
import uuid

import jwt
from aiohttp import web

from tests.support.servers import free_port


class _Service:
    def __init__(self, tls=None):
        self._port, self._tls = free_port(), tls
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._port}"

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, ssl_context=self._tls).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()


def unsigned_token(lifetime, scope="kafka"):
    now = time.time()
    return jwt.encode({"sub": "ada", "scope": scope, "iat": now - 100, "exp": now + lifetime}, None, "none")


class TokenEndpoint(_Service):
    def __init__(self, lifetime=600):
        super().__init__()
        self.expiries = []
        self._lifetime = lifetime

    def sasl(self):
        client = {"client_id": "orders", "client_secret": "client-s3cret", "scope": "kafka"}
        return {"mechanism": "OAUTHBEARER", "token_url": self.url, **client}

    async def _answer(self, request):
        form = await request.post()
        if (form["grant_type"], form["client_id"], form["client_secret"]) != (
            "client_credentials",
            "orders",
            "client-s3cret",
        ):
            return web.json_response({"error": "invalid_client"}, status=401)
        self.expiries.append(time.time() + self._lifetime)
        return web.json_response(
            {"access_token": unsigned_token(self._lifetime, form["scope"]), "expires_in": self._lifetime}
        )


class TokenService(_Service):
    """AWS's STS. A role's key is ASIA and its name."""

    async def _answer(self, request):
        role = (await request.post())["RoleArn"].rpartition("/")[2].upper()
        keys = {"AccessKeyId": f"ASIA{role}", "SecretAccessKey": "role-s3cret", "SessionToken": "session"}
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        result = f"<AssumeRoleResult><Credentials>{fields}</Credentials></AssumeRoleResult>"
        return web.Response(text=f"<AssumeRoleResponse>{result}</AssumeRoleResponse>", content_type="text/xml")


class SchemaRegistry(_Service):
    """The part of Confluent's REST API that serializers use. It checks no compatibility, but for `frozen` subjects."""

    def __init__(self, tls=None, authorization=None):
        super().__init__(tls)
        self.schemas = {}  # by id
        self.subjects = {}  # the ids of their versions
        self.frozen = set()
        self.requests = []
        self.outage = None  # a status for every answer
        self._authorization = authorization

    def add(self, subject, schema, language="AVRO", references=(), id=None):
        stored = _stored({"schema": json.dumps(schema), "schemaType": language, "references": list(references)})
        return self._register(subject, stored, id)

    def _register(self, subject, stored, id=None):
        id = id or self._id_of(stored) or 70_000 + len(self.schemas)
        self.schemas[id] = stored
        if id not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(id)
        return id

    def _id_of(self, stored):
        return next((id for id, each in self.schemas.items() if each == stored), None)

    def _version(self, subject, id):
        version = self.subjects[subject].index(id) + 1
        place = {"subject": subject, "version": version, "id": id, "guid": str(uuid.UUID(int=id))}
        return web.json_response(place | self.schemas[id])

    async def _answer(self, request):
        self.requests.append(request.path)
        if self.outage:
            return web.Response(status=self.outage, text="<h1>Not now</h1>")
        if request.headers.get("Authorization") != self._authorization:
            return _error(401, f"Unauthorized: {request.headers.get('Authorization')}")
        stored = _stored(await request.json()) if request.method == "POST" else None
        match request.method, *request.url.parts[1:]:
            case "GET", "schemas", "ids" | "guids" as kind, name:
                id = int(name) if kind == "ids" else uuid.UUID(name).int
                return web.json_response(self.schemas[id]) if id in self.schemas else _error(40403, "Schema not found")
            case "POST", "subjects", subject, "versions":
                if subject in self.frozen:
                    return _error(409, "Schema being registered is incompatible with an earlier schema")
                return self._version(subject, self._register(subject, stored))
            case _, "subjects", subject, *_ if subject not in self.subjects:
                return _error(40401, f"Subject '{subject}' not found.")
            case "POST", "subjects", subject:
                id = self._id_of(stored)
                return self._version(subject, id) if id in self.subjects[subject] else _error(40403, "Schema not found")
            case "GET", "subjects", subject, "versions", version:
                ids = self.subjects[subject]
                number = len(ids) if version == "latest" else int(version)
                return self._version(subject, ids[number - 1]) if number <= len(ids) else _error(40402, "No version")
        return _error(404, "HTTP 404 Not Found")


def _stored(body):
    """As the registry does, it leaves out the default type, and ignores spacing."""
    stored = {"schema": json.dumps(json.loads(body["schema"]))}
    if body.get("schemaType", "AVRO") != "AVRO":
        stored["schemaType"] = body["schemaType"]
    return stored | ({"references": body["references"]} if body.get("references") else {})


def _error(code, message):
    return web.json_response({"error_code": code, "message": message}, status=int(str(code)[:3]))
