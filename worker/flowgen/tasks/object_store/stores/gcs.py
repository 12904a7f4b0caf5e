"""Google Cloud Storage."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import google.auth
from gcsfs.core import GCSFileSystem  # the package's own class adds gRPC calls that only zonal buckets need
from google.auth.exceptions import GoogleAuthError

from flowgen.errors import PermanentError, TransientError
from flowgen.tasks.object_store.client_options import is_on
from flowgen.tasks.object_store.stores.remote import UNCACHED, RemoteStore

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]


class GcsStore(RemoteStore):
    def __init__(self, options: Mapping[str, str]) -> None:
        token = "anon" if is_on(options, "skip_signature") else _credentials(options)
        project = getattr(token, "project_id", None) or "-"
        session = {"auto_decompress": False, "headers": {"Accept-Encoding": "identity"}}
        files = GCSFileSystem(
            project, "read_write", token, endpoint_url=options.get("endpoint"), session_kwargs=session, **UNCACHED
        )
        super().__init__(files, options)

    def stored_range(self, path: str, start: int, end: int) -> bytes:
        # For a client that does not accept gzip, Google unpacks a gzipped object and ignores the range.
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "gzip"}
        return bytes(self.files.call("GET", self.files.url(path), headers=headers)[1])

    def status_of(self, error: Exception) -> int | None:
        if isinstance(error, ValueError):
            return 400
        code = 403 if str(error).startswith("Forbidden") else getattr(error, "code", None)
        return code if isinstance(code, int) else None

    def probe(self, bucket: str) -> None:
        try:
            self.files.call("GET", "b/{}/o", bucket, maxResults=1)
        except OSError as error:
            if self.status_of(error) != 403:  # the login is good, but may not list
                raise


def _credentials(options: Mapping[str, str]) -> Any:
    if "service_account_key" not in options and "service_account" not in options:
        try:
            return google.auth.default(_SCOPES)[0]
        except GoogleAuthError:
            raise TransientError("found no Google credentials; set credentials_path") from None
    try:
        key = options.get("service_account_key") or Path(options["service_account"]).read_text("utf-8-sig")
        return google.auth.load_credentials_from_dict(json.loads(key), _SCOPES)[0]
    except (GoogleAuthError, ValueError, TypeError, KeyError, AttributeError, OSError):
        # Google's own message may quote the key.
        raise PermanentError("the Google credentials cannot be read, or are not a service account's JSON key") from None
