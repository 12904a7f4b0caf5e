"""The registry's REST API. Only its own word on a schema is a permanent error; all else is an outage."""

import ssl
from typing import Any, TypeVar
from urllib.parse import quote

import orjson
from pydantic import BaseModel, Field, ValidationError
from yarl import URL

from flowgen.clients.credentials import Credentials
from flowgen.clients.http import Answer, Limits
from flowgen.clients.http_credentials import HttpCredentials
from flowgen.clients.http_login import Login
from flowgen.clients.redaction import excerpt
from flowgen.errors import FlowgenError, PermanentError, TransientError
from flowgen.tasks.kafka.registry.config import RegistrySettings
from flowgen.tasks.kafka.tls import Tls
from flowgen.tasks.kafka.web import OccasionalClient

Model = TypeVar("Model", bound=BaseModel)

_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_MOST_BYTES = 16 * 2**20
# No such subject, version or schema; an incompatible schema; an invalid schema, version or subject; too large a schema.
_VERDICTS = (40401, 40402, 40403, 409, 40901, 42201, 42202, 42208, 42209)


class RegistryCredentials(HttpCredentials):
    ssl: Tls | None = None


class StoredReference(BaseModel):
    name: str
    subject: str
    version: int


class Registered(BaseModel):
    id: int = Field(ge=0, lt=2**32)


class Stored(BaseModel):
    text: str = Field(alias="schema")
    language: str = Field("AVRO", alias="schemaType")
    references: list[StoredReference] | None = None


class Version(Stored, Registered):
    pass


class _Refusal(BaseModel):
    error_code: int = 0
    message: str = ""


class Api:
    def __init__(self, settings: RegistrySettings, credentials: Credentials) -> None:
        self._urls = settings.url.split(",")
        self._limits = Limits(
            settings.timeout, max_bytes=_MOST_BYTES, too_large=f"the answer is larger than {_MOST_BYTES:,} bytes"
        )
        path = settings.credentials_path
        self._file = None if path is None else credentials.open(path, RegistryCredentials)
        self._client = OccasionalClient(self._tls)
        self._login = None if self._file is None else Login(self._file, self._client)  # type: ignore[arg-type]
        self._tls()  # a faulty certificate stops the start

    async def by_id(self, id: int | str) -> Stored:
        """The id is a number, or a GUID."""
        return await self._call(Stored, f"schemas/{'ids' if isinstance(id, int) else 'guids'}/{id}", f"schema id {id}")

    async def version(self, subject: str, version: int | str, deleted: bool = False) -> Version:
        path = f"{_subject(subject)}/versions/{version}{'?deleted=true' if deleted else ''}"
        return await self._call(Version, path, f"version {version} of the subject '{subject}'")

    async def id_of(self, subject: str, schema: dict[str, Any], register: bool) -> int:
        what = f"the schema for the subject '{subject}'"
        try:  # first, because a login that may not register can still use what is there
            return (await self._call(Registered, _subject(subject), what, schema)).id
        except PermanentError:
            if not register:
                raise
        return (await self._call(Registered, f"{_subject(subject)}/versions", what, schema)).id

    async def close(self) -> None:
        if self._login is not None:
            await self._login.close()

    async def _call(self, model: type[Model], path: str, what: str, body: object = None) -> Model:
        causes = []
        for url in list(self._urls):
            try:
                return await self._ask(model, f"{url}/{path}", what, body)
            except TransientError as error:
                causes.append(f"{url}: {error}")
                self._urls.sort(key=url.__eq__)  # it is tried last from now on
        raise TransientError(f"cannot get {what} from the schema registry at {'; '.join(sorted(causes))}")

    async def _ask(self, model: type[Model], url: str, what: str, body: object) -> Model:
        headers = {"accept": f"{_MEDIA_TYPE}, application/json", "content-type": _MEDIA_TYPE}
        method, content = ("GET", None) if body is None else ("POST", orjson.dumps(body))
        try:
            if header := await self._authorization():
                headers["authorization"] = header
            answer = await self._client.send(method, URL(url, encoded=True), headers, content, self._limits)
        except FlowgenError as error:
            raise TransientError(str(error)) from None
        if answer.status >= 300:
            raise self._refusal(answer, what, header)
        try:
            return model.model_validate_json(answer.body)
        except ValidationError:
            raise TransientError("the answer is not a schema registry's") from None

    def _refusal(self, answer: Answer, what: str, header: str) -> FlowgenError:
        try:
            refusal = _Refusal.model_validate_json(answer.body)
        except ValidationError:
            refusal = _Refusal()
        secrets = [header.rpartition(" ")[2], *(self._login.secrets() if self._login else ())]
        message = excerpt(refusal.message, secrets)
        if refusal.error_code in _VERDICTS:
            verb = "does not have" if answer.status == 404 else "refuses"
            return PermanentError(f"the schema registry {verb} {what}: {message}", status=answer.status)
        if answer.status == 401 and self._login is not None:
            self._login.refused(header)
        return TransientError(f"status {answer.status}{f' ({message})' if message else ''}")

    async def _authorization(self) -> str:
        if self._file is None or self._login is None:
            return ""
        login = self._file.current()
        has_login = login.basic_auth or login.bearer_auth or login.oauth2_client_credentials
        return await self._login.header() if has_login else ""

    def _tls(self) -> ssl.SSLContext | None:
        tls = None if self._file is None else self._file.current().ssl
        return tls.context(self._file.path.parent) if tls and self._file else None


def _subject(name: str) -> str:
    return f"subjects/{quote(name, safe='')}"
