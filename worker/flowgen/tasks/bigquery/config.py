"""The models of the four BigQuery tasks."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, model_validator

from flowgen.api import Checking, Finding, ProcessorConfig, check_order
from flowgen.errors import PermanentError
from flowgen.settings import (
    PER_EVENT,
    POSITIVE,
    Duration,
    Settings,
    Templated,
    TextOrResource,
    option,
    required,
)
from flowgen.tasks.bigquery import names


def _valid_endpoint(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ValueError("an endpoint is a URL with no login, such as http://localhost:9050")
    return url.rstrip("/")


def _lowercase(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Endpoint = Annotated[str, AfterValidator(_valid_endpoint)]
Labels = Annotated[dict[str, str], PER_EVENT]
ColumnType = Literal[
    "string", "bytes", "integer", "int64", "float", "float64", "numeric", "bignumeric", "boolean", "bool",
    "timestamp", "date", "time", "datetime", "geography", "json", "record",
]  # fmt: skip

_RERUN = "Run the job again for a redelivered message, even if it succeeded before."


class BigqueryConfig(ProcessorConfig):
    waits_on_service = True

    credentials_path: str | None = option(None, "A Google credentials file; unset, the default credentials.")
    endpoint: Endpoint | None = option(None, "Replaces Google's REST address.")
    grpc_endpoint: Endpoint | None = option(None, "Replaces Google's Storage API address; unset, `endpoint`.")

    def check(self, checking: Checking) -> Iterable[Finding]:
        for field, value in self:
            if field in names.RULES and isinstance(value, str) and "{{" not in value:
                try:
                    names.checked(field, value)
                except PermanentError as error:
                    yield Finding(str(error).removeprefix(f"{field}: "), (field,))


class BilledConfig(BigqueryConfig):
    project_id: Templated = required("The project of the data.")
    job_project_id: Templated | None = option(None, "The billed project; unset, `project_id`.")


class Dataset(Settings):
    """A dataset."""

    project_id: Templated | None = option(None, "Its project; unset, the task's.")
    dataset_id: Templated = required("Its name.")


class BigqueryQueryConfig(BilledConfig):
    """Runs a BigQuery SQL statement and emits its rows, as one Arrow batch for each page.

    A statement with no rows gives one empty batch. The first batch has the job's id.
    See [BigQuery](../data/bigquery.md).
    """

    query: TextOrResource = required("The statement, rendered for each event.")
    parameters: Annotated[dict[str, Any], PER_EVENT] = option({}, "The values of `@name` parameters.")
    location: Templated | None = option(None, "Where the job runs, such as EU.")
    max_results: int | None = option(None, "The most rows in one page. All rows are read.", ge=0, le=2**31 - 1)
    timeout: Annotated[Duration, POSITIVE] = option("6h", "How long the query may run before it is cancelled.")
    use_query_cache: bool = option(True, "Accept cached results.")
    use_legacy_sql: bool = option(False, "The statement is legacy SQL.")
    create_session: bool = option(False, "Start a session, whose id is `meta.session_id`.")
    labels: Labels = option({}, "Labels of the job.")
    default_dataset: Templated | Dataset | None = option(None, "`dataset` or `project.dataset`, for bare table names.")
    use_storage_read: bool = option(False, "Fetch the rows through the Storage Read API.")
    rerun_on_redelivery: bool = option(False, _RERUN)

    def resource_parameters(self) -> dict[str, str]:
        """The resource key of each parameter that is written as `{resource: key}`."""
        values = self.parameters.items()
        maps = {name: value for name, value in values if isinstance(value, dict) and list(value) == ["resource"]}
        return {name: value["resource"] for name, value in maps.items() if isinstance(value["resource"], str)}

    def resource_keys(self, checking: Checking) -> Iterable[str]:
        return [*super().resource_keys(checking), *self.resource_parameters().values()]

    def check(self, checking: Checking) -> Iterable[Finding]:
        yield from super().check(checking)
        if self.use_legacy_sql is True and self.parameters:
            yield Finding("legacy SQL takes no parameters", ("parameters",))
        read = checking.read_resource
        for name, key in self.resource_parameters().items():
            if read and read(key) is None:
                yield Finding(f"there is no resource '{key}'", ("parameters", name))
        yield from checking.template_problems(self.query, "query")


class Table(Settings):
    """A table."""

    project_id: Templated = required("Its project.")
    dataset_id: Templated = required("Its dataset.")
    table_id: Templated = required("Its name.")


class Column(Settings):
    """A column of a table."""

    name: str = required("Its name.")
    type: Annotated[ColumnType, BeforeValidator(_lowercase)] = required("Its type.")
    mode: Annotated[Literal["nullable", "required", "repeated"], BeforeValidator(_lowercase)] = option(
        "nullable", "Whether it may be null, or is an array."
    )
    description: str | None = option(None, "What it holds.")
    # Checked below. A CRD cannot hold a type that contains itself.
    fields: list[dict[str, Any]] = option([], "The columns of a record, in the same form.")

    @model_validator(mode="after")
    def _only_a_record_has_fields(self) -> Self:
        if (self.type == "record") != bool(self.columns()):
            raise ValueError("a column of type record needs fields, and no other column has them")
        return self

    def columns(self) -> list["Column"]:
        return [Column.model_validate(field) for field in self.fields]


class BigqueryJobConfig(BilledConfig):
    """Starts a BigQuery load job, or waits for, cancels or deletes a job.

    `create` returns at once and `get` waits for the job's end. They and `cancel` emit the Job resource of BigQuery's
    REST API, and `delete` emits `{job_id, project_id, deleted}`. See [BigQuery](../data/bigquery.md).
    """

    operation: Literal["create", "get", "cancel", "delete"] = required("What to do for each event.")
    location: Templated | None = option(None, "Where the job runs, such as EU.")
    job_type: str = option("load", "The kind of job; `create` makes only `load`.")
    source_uris: Annotated[list[str] | str | None, PER_EVENT] = option(None, "The gs:// files to load, as a list.")
    destination_table: Table | None = option(None, "The table to load into.")
    source_format: Literal["parquet", "csv", "newline_delimited_json", "avro"] = option(
        "newline_delimited_json", "The format of the files."
    )
    write_disposition: Literal["write_append", "write_truncate", "write_empty"] = option(
        "write_append", "What to do if the table has rows."
    )
    create_disposition: Literal["create_if_needed", "create_never"] = option(
        "create_if_needed", "What to do if there is no table."
    )
    autodetect: bool = option(False, "Infer the schema of CSV or JSON.")
    # pydantic's models have a method called `schema`.
    columns: list[Column] | None = option(None, "The table's columns.", alias="schema")
    skip_leading_rows: int | None = option(None, "Header rows of each CSV file.", ge=0)
    max_bad_records: int | None = option(None, "How many bad rows may be left out.", ge=0)
    labels: Labels = option({}, "Labels of the job.")
    job_id: Templated | None = option(None, "The job to get, cancel or delete.")
    poll_interval: Annotated[Duration, POSITIVE] = option("5s", "The wait between two looks at the job.")
    max_poll_duration: Annotated[Duration, POSITIVE] = option("30m", "How long `get` waits.")
    rerun_on_redelivery: bool = option(False, _RERUN)

    @model_validator(mode="after")
    def _has_what_its_operation_needs(self) -> Self:
        needed = ("source_uris", "destination_table") if self.operation == "create" else ("job_id",)
        if lacking := [field for field in needed if not getattr(self, field)]:
            raise ValueError(f"{self.operation} needs {' and '.join(lacking)}")
        if isinstance(self.source_uris, str) and not self.source_uris.startswith("{{"):
            raise ValueError("source_uris is a list, or one placeholder that gives a list")
        return self

    def check(self, checking: Checking) -> Iterable[Finding]:
        yield from super().check(checking)
        if self.operation == "create" and self.job_id:
            yield Finding("job_id has no effect on create, which names the job itself", ("job_id",), warning=True)
        if self.operation == "create" and self.job_type != "load":
            yield Finding("create makes a load job; gcp_bigquery_query runs SQL", ("job_type",), warning=True)

    def may_split(self) -> bool:
        return False


class BigqueryStorageReadConfig(BilledConfig):
    """Reads a BigQuery table through the Storage Read API, as one event for each batch of rows.

    No rows give one empty batch with the table's columns. See [BigQuery](../data/bigquery.md).
    """

    dataset_id: Templated = required("The dataset.")
    table_id: Templated = required("The table.")
    selected_fields: Annotated[list[str], PER_EVENT] = option([], "The columns to read; unset, all.")
    row_restriction: Templated | None = option(None, "An SQL condition on the rows.")
    sample_percentage: float | None = option(None, "Read about this share of the table.", gt=0, le=100)
    snapshot_time: Templated | None = option(None, "Read the table as it was at this RFC 3339 time.")
    compression_codec: Literal["unspecified", "lz4", "zstd"] = option("unspecified", "Compresses Arrow on the wire.")
    max_stream_count: int | None = option(None, "The most streams to split the table into.", ge=0, le=1000)
    preferred_min_stream_count: int | None = option(None, "The fewest streams to ask for.", ge=0, le=1000)
    data_format: Literal["arrow", "avro"] = option("arrow", "The format of the events.")


class BigqueryStorageWriteConfig(BigqueryConfig):
    """Appends rows to a BigQuery table through the Storage Write API.

    It takes an object, an array of objects, a buffer's `batch`, Arrow or Avro, and emits
    `{rows_written, offset, stream_name}`. See [BigQuery](../data/bigquery.md).
    """

    project_id: str = required("The project.")
    dataset_id: str = required("The dataset.")
    table_id: str = required("The table.")
    change_type: Literal["upsert", "delete"] | None = option(None, "Change rows by the table's primary key.")
    any_order: bool = option(False, "Says that the order of changes does not matter, so lint does not warn.")
    ignore_unknown_fields: bool = option(False, "Leave out keys that have no column, instead of failing.")
    use_column_defaults: bool = option(False, "Give a null or missing value its column's default.")
    trace_id: Templated | None = option(None, "Names this writer to Google's support.")
    stream_name: str = option("_default", "The id or full name of an existing write stream.")

    def check(self, checking: Checking) -> Iterable[Finding]:
        yield from super().check(checking)
        if self.change_type and not self.any_order:
            yield from check_order((*checking.upstream, self), "change", "row", "change_type")

    def may_split(self) -> bool:
        return False
