"""The app config sections that say where state, resources and flows are kept."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from flowgen.settings import POSITIVE, Duration, Settings, option

BucketName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$", max_length=200)]
Domain = Annotated[str, Field(pattern=r"^[^\s\x00-\x1f.*>]+$", max_length=255)]


def real_path(name: str) -> Path:
    """Every way to name a state file gives the same path, and so leads to the same locks."""
    return Path(os.path.realpath(os.path.expanduser(name)))  # noqa: PTH111 - this one never raises


class RuntimeBucket(Settings):
    """The NATS bucket for `ctx.cache`."""

    db_name: BucketName = option("flowgen_cache", "The bucket's name.")


class SystemBucket(Settings):
    """The NATS bucket for cursors and leases."""

    db_name: BucketName = option("flowgen_system", "The bucket's name.")


class CacheSettings(Settings):
    """Where cursors, leases and `ctx.cache` are kept."""

    enabled: bool = option(True, "False keeps state in memory, whatever the type.")
    type: Literal["memory", "nats", "configmap", "sqlite"] = option("memory", "The backend.")
    path: str | None = option(None, "The SQLite file, which is created if it is missing. Not for a Flow resource.")
    url: str = option("localhost:4222", "The NATS servers, separated by commas.", repr=False)
    credentials_path: str | None = option(None, "The file with the NATS login and TLS settings.")
    domain: Domain | None = option(None, "The JetStream domain of the buckets; by default that of the server.")
    runtime: RuntimeBucket = option({}, "The NATS bucket for `ctx.cache`.")
    system: SystemBucket = option({}, "The NATS bucket for cursors and leases.")
    history: int = option(1, "How many values of a key a new NATS bucket keeps.", ge=1, le=64)
    replicas: int | None = option(None, "How many servers of a NATS cluster hold a new bucket.", ge=1, le=5)
    tombstone_ttl: Annotated[Duration, POSITIVE] = option("1h", "How long NATS keeps the marker of a deleted key.")

    @model_validator(mode="after")
    def _url_is_not_ignored(self) -> Self:
        if self.enabled and "url" in self.model_fields_set and "type" not in self.model_fields_set:
            raise ValueError("add 'type: nats' to keep state at this url, or 'type: memory' not to")
        return self

    @model_validator(mode="after")
    def _path_goes_with_sqlite(self) -> Self:
        if self.enabled and self.type == "sqlite" and not self.path:
            raise ValueError("'type: sqlite' needs a 'path', such as state.db")
        if self.enabled and self.path and "type" not in self.model_fields_set:
            raise ValueError("add 'type: sqlite' to keep state at this path, or 'type: memory' not to")
        return self


class StoredFiles(Settings):
    """Flows or resources in a NATS bucket, on the server at `cache.url`."""

    enabled: bool = option(True, "Whether to read the bucket.")
    prefix: str | None = option(
        None,
        "What the keys start with, before a dot; by default `flows` or `resources`.",
        pattern=r"^[-\w/=]+(\.[-\w/=]+)*$",
    )
    db_name: BucketName = option("flowgen_system", "The bucket's name.")


class FilesSettings(Settings):
    """Where flows or resources come from."""

    path: str | None = option(None, "A folder. For flows, also a file or a glob.")
    cache: StoredFiles | None = option(None, "A NATS bucket to read as well; a file wins a clash.")

    @property
    def stored(self) -> StoredFiles | None:
        return self.cache if self.cache and self.cache.enabled else None


class StoredFlowFiles(StoredFiles):
    """Flows in a NATS bucket, on the server at `cache.url`."""

    allow_python: bool = option(False, "Run Python code and plugins that come from NATS, as flows or as resources.")


class FlowFilesSettings(FilesSettings):
    """Where flows come from."""

    cache: StoredFlowFiles | None = option(None, "A NATS bucket to read as well; a file wins a clash.")

    @property
    def allows_python(self) -> bool:
        return self.cache is not None and bool(self.cache.allow_python)
