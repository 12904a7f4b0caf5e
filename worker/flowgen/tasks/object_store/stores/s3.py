"""Amazon S3, and stores that speak its protocol."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import s3fs

from flowgen.clients import proxies
from flowgen.tasks.object_store.client_options import is_on
from flowgen.tasks.object_store.stores.interface import Entry
from flowgen.tasks.object_store.stores.remote import UNCACHED, RemoteStore


class S3Store(RemoteStore):
    def __init__(self, options: Mapping[str, str]) -> None:
        config: dict[str, Any] = {"retries": {"max_attempts": 0}, "max_pool_connections": 64}
        if "virtual_hosted_style_request" in options:
            config["s3"] = {"addressing_style": "virtual" if is_on(options, "virtual_hosted_style_request") else "path"}
        encryption = {"ServerSideEncryption": "server_side_encryption", "SSEKMSKeyId": "sse_kms_key_id"}
        proxies.spell_out(options.get("endpoint"))
        files = s3fs.S3FileSystem(
            anon=is_on(options, "skip_signature"),
            key=options.get("access_key_id"),
            secret=options.get("secret_access_key"),
            token=options.get("session_token"),
            endpoint_url=options.get("endpoint"),
            requester_pays=is_on(options, "request_payer"),
            client_kwargs={"region_name": options.get("region")},
            config_kwargs=config,
            s3_additional_kwargs={field: options[name] for field, name in encryption.items() if name in options},
            **UNCACHED,
        )
        files.retries = 1  # the task's `retry` decides
        super().__init__(files, options)

    def status_of(self, error: Exception) -> int | None:
        status: int | None = _response(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status

    def stored_range(self, path: str, start: int, end: int) -> bytes:
        return bytes(self.files.cat_file(path, start=start, end=end))

    def encoding_of(self, entry: Entry) -> str:
        where = entry.location
        with self._explained(where), suppress(FileNotFoundError):  # reading it will say that it is gone
            return str(self.files.call_s3("head_object", Bucket=where.bucket, Key=where.key).get("ContentEncoding", ""))
        return ""

    def probe(self, bucket: str) -> None:
        try:
            self.files.call_s3("list_objects_v2", Bucket=bucket, MaxKeys=1)
        except PermissionError as error:
            # The login is good, but may only write, or only list its own folder.
            if _response(error).get("Error", {}).get("Code") != "AccessDenied":
                raise


def _response(error: Exception) -> dict[str, Any]:
    return getattr(error.__cause__, "response", None) or {}
