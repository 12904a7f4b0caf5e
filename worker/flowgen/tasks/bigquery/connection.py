"""Google's clients for one login and one pair of addresses, shared by the tasks of a worker."""

import asyncio
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote, urlsplit

import google.auth
import grpc
from google.api_core import grpc_helpers_async
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import AuthorizedSession
from google.cloud import bigquery
from google.cloud.bigquery_storage_v1.services.big_query_read.transports import BigQueryReadGrpcAsyncIOTransport
from google.cloud.bigquery_storage_v1.services.big_query_write.transports import BigQueryWriteGrpcAsyncIOTransport
from pydantic import TypeAdapter
from requests.adapters import HTTPAdapter

from flowgen.api import TaskContext
from flowgen.clients.credentials import CredentialsFile
from flowgen.errors import PermanentError, TransientError
from flowgen.tasks.bigquery.config import BigqueryConfig
from flowgen.tasks.bigquery.failures import translated

Resource = dict[str, Any]

REQUEST_SECONDS = 60
_THREADS = 64
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_STORAGE_ENDPOINT = "https://bigquerystorage.googleapis.com"
_CHANNEL_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.max_reconnect_backoff_ms", 10_000),
]


class Clients:
    """The clients of one version of the credentials. The Storage API's are made on first use."""

    def __init__(self, credentials: Any, endpoint: str | None, grpc_endpoint: str) -> None:
        self._credentials = credentials
        self._grpc_endpoint = urlsplit(grpc_endpoint)
        session = AuthorizedSession(credentials)
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(pool_maxsize=_THREADS))
        # Each request names its own project.
        self.rest = bigquery.Client("-", credentials, session, client_options={"api_endpoint": endpoint})

    @functools.cached_property
    def read(self) -> Any:
        return BigQueryReadGrpcAsyncIOTransport(channel=self._channel)

    @functools.cached_property
    def write(self) -> Any:
        return BigQueryWriteGrpcAsyncIOTransport(channel=self._channel)

    @functools.cached_property
    def _channel(self) -> Any:
        url = self._grpc_endpoint
        address = url.netloc if url.port else f"{url.netloc}:{80 if url.scheme == 'http' else 443}"
        if url.scheme == "http":
            return grpc.aio.insecure_channel(address, _CHANNEL_OPTIONS)
        return grpc_helpers_async.create_channel(address, self._credentials, _SCOPES, options=_CHANNEL_OPTIONS)

    async def reach_storage(self) -> None:
        try:
            async with asyncio.timeout(10):
                await self._channel.channel_ready()
        except TimeoutError:
            raise TransientError(f"cannot reach BigQuery's Storage API at {self._grpc_endpoint.netloc}") from None

    async def close(self) -> None:
        self.rest.close()
        if "_channel" in vars(self):
            await self._channel.close()


class Connection:
    def __init__(self, file: CredentialsFile[Resource] | None, endpoint: str | None, grpc_endpoint: str | None) -> None:
        self._file = file
        self._endpoint = endpoint
        self._grpc_endpoint = grpc_endpoint or endpoint or _STORAGE_ENDPOINT
        self._threads = ThreadPoolExecutor(_THREADS, "bigquery")
        self._logging_in = asyncio.Lock()
        self._login: Resource | None = None
        self._clients: list[Clients] = []  # the last is current; calls may still be running on the others
        self._reached = False

    @staticmethod
    def shared(context: TaskContext, config: BigqueryConfig) -> "Connection":
        path = context.flow.credentials.resolve(config.credentials_path) if config.credentials_path else None

        def make() -> Connection:
            file = CredentialsFile(path, TypeAdapter(Resource).validate_json) if path else None
            return Connection(file, config.endpoint, config.grpc_endpoint)

        return context.flow.per_worker.get(Connection, make, (path, config.endpoint, config.grpc_endpoint))

    async def clients(self) -> Clients:
        async with self._logging_in:
            login = self._file.current() if self._file else None
            if not self._clients or login is not self._login:
                credentials = await asyncio.to_thread(self._credentials, login)
                self._clients.append(Clients(credentials, self._endpoint, self._grpc_endpoint))
                self._login = login
            return self._clients[-1]

    async def reach(self, storage: bool = False) -> None:
        """Logs in, with a request that needs no role."""
        if not self._reached:
            await self.request("GET", "projects", {"maxResults": 1})
            self._reached = True
        if storage:
            await (await self.clients()).reach_storage()

    async def request(
        self, method: str, path: str, query: Resource | None = None, body: Resource | None = None
    ) -> Resource:
        """One REST call, in BigQuery's own JSON: the client's typed methods would read JSON columns through floats."""
        call = functools.partial(
            (await self.clients()).rest._connection.api_request,
            method,
            f"/{quote(path, safe='/:')}",
            query_params={name: value for name, value in (query or {}).items() if value is not None},
            data=body,
            timeout=REQUEST_SECONDS,
        )
        with translated():
            return await asyncio.get_running_loop().run_in_executor(self._threads, call) or {}

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for clients in self._clients:
            await clients.close()

    def _credentials(self, login: Resource | None) -> Any:
        if self._file:
            try:
                return google.auth.load_credentials_from_dict(login, _SCOPES)[0]
            except (GoogleAuthError, ValueError, TypeError, KeyError):
                # Google's own message may quote the key.
                raise PermanentError(
                    f"the credentials file {self._file.path} is not a complete Google credentials file, "
                    "such as a service account's JSON key"
                ) from None
        if self._endpoint and self._endpoint.startswith("http://"):
            return AnonymousCredentials()
        with translated():
            return google.auth.default(_SCOPES)[0]


def routed(field: str, name: str) -> tuple[tuple[str, str]]:
    """The header by which Google sends a Storage API call to the table's region."""
    return (("x-goog-request-params", f"{field}={quote(name)}"),)
