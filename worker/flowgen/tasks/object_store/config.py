"""The models of object_store and object_store_inbox."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from flowgen.api import Checking, Finding, PositionEdit, ProcessorConfig, RedeliveringConfig, ResultShape, check_schema
from flowgen.errors import PermanentError, did_you_mean
from flowgen.settings import PER_EVENT, POSITIVE, Duration, OptionalDuration, Settings, Templated, option, required
from flowgen.tasks.object_store import client_options, locations
from flowgen.tasks.object_store.format_options import READ_OPTIONS, XLSX_IS_ONLY_READ, FormatOptions

INBOX_TIMESTAMP = "inbox_timestamp"  # a key of meta
TIME_PARTITIONS = {"EventDate": "year=%Y/month=%m/day=%d", "EventHour": "hour=%H"}
_ONLY_FOR = {
    "read": (
        "delete_after_read",
        "if_missing",
        "bad_rows",
        "hive_partitioning",
        "skip_rows",
        "encoding",
        "decimal_mark",
        "infer_types_from",
        *READ_OPTIONS,
    ),
    "write": ("hive_partition_options", "file_name", "add_extension"),
    "list": ("recursive",),
    "move": ("source", "source_files", "destination", "overwrite"),
}


class HivePartitions(Settings):
    """Folders of the form `name=value` between the path and the file."""

    enabled: bool = option(True, "Whether to partition.")
    partition_keys: list[str] = required("`EventDate`, `EventHour` or the names of columns.", max_length=16)


class BadRowsFolder(Settings):
    """Where the rows that cannot be read go."""

    write_to: str = required("A folder's URL, for JSON Lines of `{file, line, text, error}`.")


class MoveTo(Settings):
    """Where finished files go."""

    move_to: str = required("A folder's URL.")


class ReadOptions(FormatOptions):
    hive_partitioning: bool = option(False, "Read the `name=value` folders of each file's path as columns.")
    bad_rows: Literal["fail"] | BadRowsFolder = option(
        "fail", "A bad row fails its file, or with `{write_to: URL}` is saved there while the good rows go on."
    )

    def bad_rows_url(self) -> dict[tuple[str], str]:
        return {("bad_rows",): self.bad_rows.write_to} if isinstance(self.bad_rows, BadRowsFolder) else {}


class _Operation(ProcessorConfig):
    operation: Literal["read", "write", "list", "move"] = required("What to do for each event.")
    path: Templated | None = option(None, "A URL: a file or glob to read, a folder to write to, or either to list.")
    credentials_path: str | None = option(None, "A JSON file with the store's login; unset, the cloud's default one.")
    client_options: dict[str, str | bool] = option({}, "Store settings such as `aws_endpoint`; they win over the file.")
    within: str | None = option(None, "A folder's URL that every path must lie in.")
    if_missing: Literal["fail", "skip"] = option("fail", "What reading a file that is not there does.")
    delete_after_read: bool = option(False, "Delete each file once its message has succeeded.")
    file_name: Templated | None = option(None, "Names the written file, and replaces any file of that name.")
    add_extension: bool = option(True, "End `file_name` with the format's extension, if it does not have it.")
    hive_partition_options: HivePartitions | None = option(None, "Writes into `name=value` folders.")
    recursive: bool = option(False, "List the files of subfolders too.")
    source: Templated | None = option(None, "The folder or glob whose files are moved.")
    source_files: Annotated[list[str] | str | None, PER_EVENT] = option(None, "The URLs to move, instead of `source`.")
    destination: Templated | None = option(None, "The folder to move to.")
    overwrite: bool = option(False, "Let a move replace a different file of the same name.")


class ObjectStoreConfig(ReadOptions, _Operation):
    """Reads, writes, lists or moves files on disk, S3, Google Cloud Storage or Azure Blob Storage.

    S3, Google and Azure need the `s3`, `gcp` and `azure` extras. See [Object stores](../data/object-stores.md) for
    what each operation emits, and [File formats](../data/file-formats.md).
    """

    @model_validator(mode="after")
    def _has_what_its_operation_needs(self) -> Self:
        if self.operation != "move" and not self.path:
            raise ValueError(f"{self.operation} needs path")
        if self.operation == "move" and not (self.destination and (self.source or self.source_files is not None)):
            raise ValueError("move needs destination, and source or source_files")
        if isinstance(self.source_files, str) and not self.source_files.startswith("{{"):
            raise ValueError("source_files is a list, or one placeholder that gives a list")
        return self

    @property
    def partition_keys(self) -> list[str]:
        hive = self.hive_partition_options
        return hive.partition_keys if hive and hive.enabled else []

    def may_split(self) -> bool:
        return self.operation == "read" or not set(self.partition_keys) <= TIME_PARTITIONS.keys()

    def result_shape(self) -> ResultShape:
        if self.operation == "read":
            has_wildcard = re.search(r"[*?\[]", re.sub(r"\{\{.*?\}\}", "", self.path or ""))
            return "rows" if has_wildcard else "one"
        return "each" if self.operation == "write" and self.may_split() else "one"

    def own_folders(self) -> dict[tuple[str], str]:
        """The folders that it writes to."""
        field = {"write": "path", "move": "destination"}.get(self.operation)
        return {(field,): getattr(self, field)} if field else self.bad_rows_url()

    def urls(self) -> dict[tuple[str], str]:
        named = {(it,): url for it in ("path", "source", "destination", "within") if (url := getattr(self, it))}
        return named | self.bad_rows_url()

    def check(self, checking: Checking) -> Iterator[Finding]:
        yield from _url_problems(self.urls())
        for operation, fields in _ONLY_FOR.items():
            for field in fields:
                if field in self.model_fields_set and self.operation in _ONLY_FOR.keys() - {operation}:
                    yield Finding(f"{field} has no effect on {self.operation}", (field,), warning=True)
        yield from _option_problems(self.client_options)
        for key in self.partition_keys:
            if key not in TIME_PARTITIONS and key.lower() in ("eventdate", "eventhour"):
                message = f"'{key}' is taken as a column.{did_you_mean(key, TIME_PARTITIONS)}"
                yield Finding(message, ("hive_partition_options",), warning=True)
        if self.operation == "write" and (problem := self.compression_problem(self.format)):
            yield Finding(problem, ("compression",))
        if self.operation == "write" and self.format == "xlsx":
            yield Finding(XLSX_IS_ONLY_READ, ("format",))
        yield from check_schema(self.row_schema, checking, as_table=self.format not in ("auto", "avro"))
        if self.operation == "write" and self.path and not self.file_name:
            yield from self._loop_problems(self.path.rstrip("/"), checking)

    def _loop_problems(self, folder: str, checking: Checking) -> Iterator[Finding]:
        packing = ".packed" if self.compression not in (None, "none") and self.format not in ("parquet", "avro") else ""
        sample = f"{folder}/{'key=value/' * len(self.partition_keys)}id.{self.format}{packing}"
        for inbox in checking.upstream:
            if isinstance(inbox, ObjectStoreInboxConfig) and inbox.would_read(sample):
                message = f"'{inbox.name}' would read these files as new ones, without end; write outside its `path`"
                yield Finding(message, ("path",), warning=True)


class _Inbox(RedeliveringConfig):
    runs_once = True
    rows_in_an_event = "any"

    path: str = required("The files to read: a glob such as `s3://bucket/in/*.csv`, or a folder.")
    interval: Annotated[Duration, POSITIVE] = option("10s", "The wait between two looks at `path`.")
    min_age: OptionalDuration = option(
        None, "How long a file must have been seen unchanged. Unset, 5s in a local folder and no time in a bucket."
    )
    on_success: Literal["keep", "delete"] | MoveTo = option(
        "keep", "What becomes of a finished file: `keep` and remember it, `delete`, or `{move_to: URL}`."
    )
    quarantine: str | None = option(None, "A folder's URL for the files that cannot be parsed. Unset, they stay.")
    credentials_path: str | None = option(None, "A JSON file with the store's login; unset, the cloud's default one.")
    client_options: dict[str, str | bool] = option({}, "Store settings such as `aws_endpoint`; they win over the file.")

    def checked_position(self, edit: PositionEdit) -> Any:
        from flowgen.tasks.object_store.inbox_ledger import checked_position

        return checked_position(edit)


class ObjectStoreInboxConfig(ReadOptions, _Inbox):
    """Reads each new file of a folder as a message of its own, on disk, S3, Google Cloud Storage or Azure Blob Storage.

    See [Object stores](../data/object-stores.md#inbox) for a file's fate, and [File formats](../data/file-formats.md).
    """

    def own_folders(self) -> dict[tuple[str], str]:
        """The folders that it writes to."""
        folders = self.bad_rows_url()
        if self.quarantine:
            folders["quarantine",] = self.quarantine
        if isinstance(self.on_success, MoveTo):
            folders["on_success",] = self.on_success.move_to
        return folders

    def urls(self) -> dict[tuple[str], str]:
        return {("path",): self.path, **self.own_folders()}

    def would_read(self, url: str) -> bool:
        """Judged by the text alone, with `*` and `**` as the only wildcards."""
        glob = self.path if "*" in self.path else f"{self.path.rstrip('/')}/*"
        pattern = re.escape(glob).replace(r"\*\*/", "(.*/)?").replace(r"\*\*", ".*").replace(r"\*", "[^/]*")
        skipped = tuple(f"{folder.rstrip('/')}/" for folder in self.own_folders().values())
        return bool(re.fullmatch(pattern, url)) and not url.startswith(skipped)

    def check(self, checking: Checking) -> Iterator[Finding]:
        yield from _url_problems(self.urls())
        watched = self.path.rstrip("/")
        if (wildcard := re.search(r"[*?\[]", watched)) is not None:
            watched = watched[: wildcard.start()].rpartition("/")[0]
        for field, url in self.own_folders().items():
            if url.rstrip("/") == watched:
                yield Finding("this is the folder that the inbox reads; name another, or a subfolder", field)
        yield from _option_problems(self.client_options)
        yield from check_schema(self.row_schema, checking, as_table=True)


def _url_problems(urls: Mapping[tuple[str], str]) -> Iterator[Finding]:
    for field, url in urls.items():
        if url and not url.lstrip().startswith("{{"):
            try:
                locations.parse(url.partition("{{")[0] + ("x" if "{{" in url and url[:7] != "file://" else ""))
            except PermanentError as error:
                yield Finding(str(error), field)


def _option_problems(options: Iterable[str]) -> Iterator[Finding]:
    for key in options:
        if not client_options.is_known(key):
            hint = did_you_mean(key, client_options.KNOWN)
            yield Finding(f"the option '{key}' has no effect.{hint}", ("client_options", key), warning=True)
