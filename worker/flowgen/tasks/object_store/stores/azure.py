"""Azure Blob Storage."""

from collections.abc import Mapping

from adlfs import AzureBlobFileSystem

from flowgen.clients import proxies
from flowgen.errors import PermanentError
from flowgen.tasks.object_store.client_options import is_on
from flowgen.tasks.object_store.stores.remote import UNCACHED, RemoteStore

_LOGIN = ("account_name", "account_key", "connection_string", "sas_token", "client_id", "client_secret", "tenant_id")


class _Blobs(AzureBlobFileSystem):  # type: ignore[misc]
    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        """adlfs reads a path as a URL, and so would cut a name at `#`."""
        return path.lstrip("/")


class AzureStore(RemoteStore):
    def __init__(self, options: Mapping[str, str]) -> None:
        login = {name: options[name] for name in _LOGIN if name in options}
        proxies.spell_out(options.get("endpoint"))
        if endpoint := options.get("endpoint"):
            parts = {"AccountName": "account_name", "AccountKey": "account_key", "SharedAccessSignature": "sas_token"}
            if "account_key" in login or "sas_token" in login:
                given = "".join(f";{part}={login[name]}" for part, name in parts.items() if name in login)
                login = {"connection_string": f"BlobEndpoint={endpoint}{given}"}
            else:
                login["account_host"] = endpoint.removeprefix("https://").rstrip("/")
        try:
            files = _Blobs(**login, anon=is_on(options, "skip_signature"), **UNCACHED)
        except ValueError:
            raise PermanentError("Azure needs azure_storage_account_name or a valid connection string") from None
        super().__init__(files, options)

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
