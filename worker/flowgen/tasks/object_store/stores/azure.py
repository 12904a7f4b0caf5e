"""Azure Blob Storage."""

import os
from collections.abc import Mapping
from typing import Any

from adlfs import AzureBlobFileSystem
from azure.identity.aio import ManagedIdentityCredential, WorkloadIdentityCredential
from fsspec.asyn import sync

from flowgen.clients import proxies
from flowgen.errors import PermanentError
from flowgen.tasks.object_store.client_options import SECRETS, is_on
from flowgen.tasks.object_store.stores.remote import UNCACHED, RemoteStore

_LOGIN = ("account_name", "account_key", "connection_string", "sas_token", "client_id", "client_secret", "tenant_id")


class _Blobs(AzureBlobFileSystem):  # type: ignore[misc]
    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        """adlfs reads a path as a URL, and so would cut a name at `#`."""
        return path.lstrip("/")

    async def stored_range(self, path: str, start: int, end: int) -> bytes:
        container, _, name = path.partition("/")
        async with self.service_client.get_blob_client(container, name) as blob:
            download = await blob.download_blob(start, end - start, decompress=False)
            return bytes(await download.readall())


class AzureStore(RemoteStore):
    def __init__(self, options: Mapping[str, str]) -> None:
        login: dict[str, Any] = {name: options[name] for name in _LOGIN if name in options}
        proxies.spell_out(options.get("endpoint"))
        has_secret = "AZURE_STORAGE_CLIENT_SECRET" in os.environ or not login.keys().isdisjoint(SECRETS)
        if "client_id" in login and not has_secret:
            login["credential"] = _identity(login.pop("client_id"), login.pop("tenant_id", None))
        if endpoint := options.get("endpoint"):
            parts = {"AccountName": "account_name", "AccountKey": "account_key", "SharedAccessSignature": "sas_token"}
            if "account_key" in login or "sas_token" in login:
                given = "".join(f";{part}={login[name]}" for part, name in parts.items() if name in login)
                login = {"connection_string": f"BlobEndpoint={endpoint}{given}"}
            else:
                login["account_host"] = endpoint.removeprefix("https://").rstrip("/")
        try:
            files = _Blobs(**login, anon=is_on(options, "skip_signature"), **UNCACHED)
        except ValueError as error:
            if "tenant" in str(error).lower():
                raise PermanentError("azure_tenant_id is missing, or is not a tenant's id") from None
            # The library's own message may quote the connection string.
            raise PermanentError("Azure needs azure_storage_account_name or a valid connection string") from None
        super().__init__(files, options)

    def stored_range(self, path: str, start: int, end: int) -> bytes:
        return bytes(sync(self.files.loop, self.files.stored_range, path, start, end))

    def status_of(self, error: Exception) -> int | None:
        status: int | None = getattr(error, "status_code", None)
        return status

    def probe(self, bucket: str) -> None:
        try:
            self.files.info(bucket)
        except Exception as error:
            # The login is good, but is not for the whole container.
            if not str(getattr(error, "error_code", "")).endswith(("PermissionMismatch", "ResourceTypeMismatch")):
                raise


def _identity(client_id: str, tenant_id: str | None) -> Any:
    """The pod's workload identity if Azure's webhook gave it a token, and otherwise the machine's managed identity."""
    if "AZURE_FEDERATED_TOKEN_FILE" not in os.environ:
        return ManagedIdentityCredential(client_id=client_id)
    try:
        return WorkloadIdentityCredential(client_id=client_id, tenant_id=tenant_id)
    except ValueError:
        raise PermanentError("a workload identity needs a valid azure_tenant_id, or AZURE_TENANT_ID") from None
