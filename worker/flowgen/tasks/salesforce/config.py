"""The models of the Salesforce tasks."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from flowgen.api import Checking, Finding, PositionEdit, ProcessorConfig, RedeliveringConfig, ResultShape, check_order
from flowgen.clients.loopback import is_private_channel
from flowgen.errors import did_you_mean
from flowgen.settings import (
    PER_EVENT,
    POSITIVE,
    Duration,
    Renamed,
    Settings,
    Templated,
    TextOrResource,
    option,
    required,
)
from flowgen.tasks.salesforce import languages

_CREDENTIALS = "A JSON file with `client_id`, `instance_url`, and `client_secret` or a private key."
_DUPLICATES = "Save even if a duplicate rule warns."
_ANY_ORDER = "Says that the order of writes does not matter, so lint does not warn."
_ENDPOINT = ("https://api.pubsub.salesforce.com:443", "The address of the Pub/Sub API.")


def private_url(url: str) -> str:
    parts = urlsplit(url)
    if not is_private_channel(parts.scheme, parts.hostname) or not parts.hostname or "@" in parts.netloc:
        raise ValueError("must be an https:// address")
    return url.rstrip("/")


def _payload(value: Any) -> Any:
    if isinstance(value, dict) and value.get("from_event", True) is not True:
        raise ValueError("from_event can only be true; leave it out to list fields")
    if isinstance(value, dict) and "from_event" in value and len(value) > 1:
        raise ValueError("fields beside from_event would be ignored; add them with a script")
    if not isinstance(value, dict | list | None) and not (isinstance(value, str) and value.startswith("{{")):
        raise ValueError("must be fields, {from_event: true} or one placeholder")
    return value


Endpoint = Annotated[str, AfterValidator(private_url)]
TopicName = Annotated[str, Field(pattern=r"^/(event|data)/\w+$")]
Payload = Annotated[Any, AfterValidator(_payload), PER_EVENT]
Ids = Annotated[list[str] | str | None, PER_EVENT]
Preset = Literal["latest", "earliest"]


def _is_base64(value: Any) -> bool:
    return isinstance(value, str) and not len(value) % 4 and bool(re.fullmatch(r"[A-Za-z0-9+/]+={0,2}", value))


class Durable(Settings):
    """Where the position is kept."""

    enabled: bool = option(True, "Keep the position across restarts.")
    managed_subscription: bool = option(False, "Salesforce keeps it, instead of the flow's store.")
    name: str | None = option(None, "The managed subscription's developer name.")
    replay_preset: Preset = option("latest", "Where to start when there is no position yet.")

    @model_validator(mode="after")
    def _a_managed_one_has_a_name(self) -> Self:
        if self.managed_subscription is True and not self.name:
            raise ValueError("a managed subscription needs name")
        return self


class Topic(Settings):
    """What to subscribe to."""

    name: TopicName = required("Such as /event/Order__e or /data/AccountChangeEvent.")
    num_requested: int = option(100, "Events to ask for at a time; Salesforce allows 100.", ge=1)
    durable_consumer_options: Durable = option({}, "Where the position is kept; by default in the flow's store.")


class SalesforceSubscriberConfig(RedeliveringConfig):
    """Emits Salesforce platform events or change events, and resumes after the last acknowledged one.

    The data is Avro, in each event's own schema. See [Salesforce](../messaging/salesforce.md).
    """

    runs_once = True

    credentials_path: str = required(_CREDENTIALS)
    topic: Topic = required("What to subscribe to.")
    endpoint: Endpoint = option(*_ENDPOINT)
    decode_bitmaps: bool = option(False, "Give a change event's changed fields by name.")
    split_name: bool = option(False, "Keep `Name` for text, and put a person account's name in `NameParts`.")
    on_expired_replay_id: Literal["earliest", "latest", "stop"] = option(
        "earliest", "Where to go on when Salesforce no longer has the position."
    )

    def checked_position(self, edit: PositionEdit) -> Any:
        position = edit.fields("topic", "replay_id", "since")
        if position.get("topic") != self.topic.name:
            raise ValueError(f"'topic' must be {self.topic.name}, or the cursor would not be used")
        if ("replay_id" in position) == ("since" in position):
            raise ValueError("the position has either 'replay_id' or 'since'; delete the cursor to change which")
        if type(position.get("since", 0)) is not int:
            raise ValueError("'since' must be a Unix time in milliseconds")
        if "replay_id" in position and not _is_base64(position["replay_id"]):
            raise ValueError("'replay_id' must be Base64 text")
        return position


class SalesforceConfig(ProcessorConfig):
    waits_on_service = True
    # The fields that each operation needs.
    needs: ClassVar[dict[str, tuple[str, ...]]] = {}

    credentials_path: str = required(_CREDENTIALS)

    @model_validator(mode="after")
    def _has_what_its_operation_needs(self) -> Self:
        operation = getattr(self, "operation", "")
        if lacking := [field for field in self.needs.get(operation, ()) if getattr(self, field) in (None, "", [])]:
            raise ValueError(f"{operation} needs {' and '.join(lacking)}")
        return self

    def may_split(self) -> bool:
        return False


class SalesforcePublisherConfig(SalesforceConfig):
    """Publishes Salesforce platform events.

    The payload is one event or a list of them. An event that Salesforce rejects fails the message. See
    [Salesforce](../messaging/salesforce.md).
    """

    topic: TopicName = required("Such as /event/Order__e.")
    payload: Payload = required("The event's fields, or `{from_event: true}`.")
    endpoint: Endpoint = option(*_ENDPOINT)


class WritingConfig(SalesforceConfig):
    allow_duplicate_save: bool = option(False, _DUPLICATES)
    any_order: bool = option(False, _ANY_ORDER)

    def check(self, checking: Checking) -> Iterator[Finding]:
        if getattr(self, "operation", "") == "upsert" and not self.any_order:
            yield from check_order((*checking.upstream, self), "upsert", "record", "operation")


class SalesforceSobjectConfig(WritingConfig):
    """Creates, reads, updates, upserts or deletes one Salesforce record.

    See [Salesforce](../messaging/salesforce.md) for what each operation emits.
    """

    needs = {
        "create": ("payload",),
        "get": ("record_id",),
        "get_by_external_id": ("external_id_field", "external_id_value"),
        "update": ("record_id", "payload"),
        "upsert": ("external_id_field", "external_id_value", "payload"),
        "delete": ("record_id",),
        "get_deleted": ("start", "end"),
    }

    operation: Literal["create", "get", "get_by_external_id", "update", "upsert", "delete", "get_deleted"] = required(
        "What to do for each event."
    )
    sobject_type: Templated = required("Such as Account.")
    record_id: Templated | None = option(None, "The record's id.")
    external_id_field: Templated | None = option(None, "The field that identifies the record.")
    external_id_value: Templated | None = option(None, "Its value.")
    fields: Templated | None = option(None, "The fields to get, separated by commas.")
    payload: Payload = option(None, "The fields to write, or `{from_event: true}`.")
    start: Templated | None = option(None, "For get_deleted, an RFC 3339 time.")
    end: Templated | None = option(None, "For get_deleted, an RFC 3339 time.")


class SalesforceCompositeConfig(WritingConfig):
    """Reads or writes many Salesforce records, in as few calls as the API's limits allow.

    It emits one result for each record, in order. See [Salesforce](../messaging/salesforce.md).
    """

    needs = {
        "create": ("payload",),
        "get": ("sobject_type", "ids", "fields"),
        "update": ("payload",),
        "upsert": ("sobject_type", "external_id_field", "payload"),
        "delete": ("ids",),
        "tree": ("sobject_type", "payload"),
    }

    operation: Literal["create", "get", "update", "upsert", "delete", "tree"] = required("What to do for each event.")
    sobject_type: Templated | None = option(None, "The type of records that have no `attributes.type`.")
    payload: Payload = option(None, "A list of records, or `{from_event: true}`.")
    ids: Ids = option(None, "The records to get or delete.")
    fields: list[Templated] = option([], "The fields to get.")
    external_id_field: Templated | None = option(None, "The field that identifies a record in an upsert.")
    all_or_none: bool = option(False, "Write no record if one fails; at most 200 records.")
    allow_partial: bool = option(False, "Pass failed records on in the result, instead of failing the event.")


class QueryingConfig(SalesforceConfig):
    query: TextOrResource | None = option(None, "The SOQL, rendered for each event.")
    parameters: Annotated[dict[str, Any], PER_EVENT] = option({}, "The values of `:name` in the query.")
    query_operation: Annotated[
        Literal["query", "queryAll"], BeforeValidator(lambda name: "queryAll" if name == "query_all" else name)
    ] = option("query", "`queryAll` includes deleted and archived records.")

    def may_split(self) -> bool:
        return True

    def check(self, checking: Checking) -> Iterator[Finding]:
        query = checking.text_of(self.query) or ""
        yield from checking.template_problems(query, "query")
        for name in sorted(languages.parameter_names(query) - self.parameters.keys()):
            yield Finding(f"parameters has no '{name}'.{did_you_mean(name, self.parameters)}", ("query",))


class SalesforceQueryConfig(QueryingConfig):
    """Runs a SOQL query, and emits `{totalSize, done, records}` for each page.

    See [Salesforce](../messaging/salesforce.md).
    """

    query: TextOrResource = required("The SOQL, rendered for each event.")

    def result_shape(self) -> ResultShape:
        return "rows"

    def result_rows(self) -> str:
        return "records"


class SalesforceBulkConfig(QueryingConfig):
    """Exports Salesforce records with a Bulk API 2.0 query job.

    `get_results` emits typed Arrow batches, and the other operations the job.
    See [Salesforce](../messaging/salesforce.md).
    """

    waits_on_service = False
    renamed = {"has_header": Renamed()}
    needs = {"create": ("query",)} | dict.fromkeys(("get", "get_results", "abort", "delete"), ("job_id",))

    operation: Literal["create", "get", "get_results", "abort", "delete"] = required("What to do for each event.")
    job_id: Templated | None = option(None, "The job, for all operations but create.")
    wait: bool = option(False, "Wait until the job is complete, and fail if it ends otherwise.")
    poll_interval: Annotated[Duration, POSITIVE] = option("5s", "The wait between two looks at the job.")
    max_poll_duration: Annotated[Duration, POSITIVE] = option("2h", "How long to wait for the job.")
    batch_size: int = option(10_000, "Rows in each page and event.", ge=1, le=1_000_000)
    numbers: Literal["float", "decimal"] = option("float", "The Arrow type of number, currency and percent fields.")
    content_type: Literal["csv"] | None = option(None, "The format of the job's results.")
    column_delimiter: Literal["comma", "tab", "semicolon", "pipe", "caret", "backquote"] | None = option(
        None, "The delimiter of the job's results."
    )
    line_ending: Literal["lf", "crlf"] | None = option(None, "The line ending of the job's results.")

    def may_split(self) -> bool:
        return self.operation == "get_results"


class SalesforceSearchConfig(SalesforceConfig):
    """Runs a SOSL search, and emits `{searchRecords}`.

    See [Salesforce](../messaging/salesforce.md).
    """

    query: Templated = required('The SOSL, such as `FIND {"{{event.data.name}}"} RETURNING Account(Id)`.')

    def check(self, checking: Checking) -> Iterator[Finding]:
        if re.search(r"\bFIND\s*\{\{\{", self.query, re.IGNORECASE):
            yield Finding('three braces insert text unescaped; write FIND {"{{event.data.x}}"}', ("query",))


class Subscription(Settings):
    """A managed event subscription."""

    label: Templated = required("Its name for people.")
    topic_name: Templated = required("Its topic.")
    default_replay: Preset = required("Where it starts.")
    error_recovery_replay: Preset = required("Where it goes on when its position has expired.")
    state: Literal["run", "stop"] = required("Whether it delivers.")


class SalesforceToolingConfig(SalesforceConfig):
    """Creates a managed event subscription, or updates the one of that name.

    It emits `{id, success, created}`. See [Salesforce](../messaging/salesforce.md).
    """

    operation: Literal["create_managed_event_subscription"] = required("What to do for each event.")
    full_name: Templated = required("The subscription's developer name.")
    metadata: Subscription = required("Its settings.")


class SalesforceMergeConfig(SalesforceConfig):
    """Merges one or two Salesforce records into another.

    It emits `{success, merged_record_ids, updated_related_ids}`. See [Salesforce](../messaging/salesforce.md).
    """

    sobject_type: Templated = required("Account, Contact, Lead or Case.")
    master_record_id: Templated = required("The record that remains.")
    record_ids_to_merge: Annotated[list[str] | str, PER_EVENT] = required("The one or two records that go.")
    master_field_overrides: Annotated[dict[str, Any], PER_EVENT] = option({}, "Fields to set on the remaining record.")
    allow_duplicate_save: bool = option(False, _DUPLICATES)
