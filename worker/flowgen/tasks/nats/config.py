"""The fields of the NATS tasks."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from flowgen.api import Checking, Finding, ProcessorConfig, RedeliveringConfig
from flowgen.errors import did_you_mean
from flowgen.settings import (
    PER_EVENT,
    POSITIVE,
    Duration,
    OptionalDuration,
    Renamed,
    Settings,
    Templated,
    option,
    required,
)
from flowgen.store.config import Domain
from flowgen.tasks.nats.subjects import check_key, check_subject

_URL = "The server, or several with commas between them."
_CREDENTIALS = "A file with an nkey, a .creds login, a user, a token or TLS settings."
_DOMAIN = "The JetStream domain, such as a hub's behind a leaf node; by default that of the server."
_SUBSCRIBER_ONLY = ("durable_name", "max_messages_per_batch", "max_messages", "batch_expires", "max_ack_pending")
_SUBSCRIBER_ONLY_TOO = ("max_waiting", "max_deliver", "backoff", "throttle", "delay", "max_ack_wait")


def _name(name: str) -> str:
    if not re.fullmatch(r"[^\s\x00-\x1f.*>/\\]{1,255}", name):
        raise ValueError("must be 1 to 255 characters, without spaces, dots, slashes, * or >")
    return name


def _bucket(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,200}", name):
        raise ValueError("must be letters, digits, - and _")
    return name


def _start_at(text: str) -> str:
    """A time comes back in UTC, so that two spellings of it are equal."""
    if (text := text.strip()) in ("beginning", "new"):
        return text
    try:
        time = datetime.fromisoformat(text.upper())
    except ValueError:
        word = {"earliest": "beginning", "all": "beginning", "latest": "new", "now": "new"}.get(text, text)
        meant = did_you_mean(word, ("beginning", "new"))
        raise ValueError(f"must be beginning, new or a time such as 2026-01-31T08:00:00Z.{meant}") from None
    if time.tzinfo is None:
        raise ValueError(f"needs a time with a zone, such as {time.isoformat()}Z for UTC")
    if not 1970 <= time.year < 9999:
        raise ValueError("the year must be from 1970 to 9998")
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _header_names(headers: dict[str, str]) -> dict[str, str]:
    for name in headers:
        if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
            raise ValueError(f"{name!r} cannot be the name of a header")
        if name.lower() == "nats-msg-id":
            raise ValueError("set Nats-Msg-Id with msg_id")
    return headers


Name = Annotated[str, AfterValidator(_name)]
Pattern = Annotated[str, AfterValidator(lambda subject: check_subject(subject, wildcards=True))]
Retention = Annotated[
    Literal["limits", "interest", "workqueue", "work_queue"],
    AfterValidator(lambda word: word.replace("_", "")),
]
Discard = Annotated[Literal["old", "new"], BeforeValidator(lambda word: word.lower() if type(word) is str else word)]


class Stream(Settings):
    """The stream, and with `create_or_update` its settings; those left unset are not changed."""

    renamed = {
        "discard_policy": Renamed("discard"),
        "max_age_secs": Renamed("max_age", lambda seconds: f"{seconds}s"),
        "allow_batch_publish": Renamed(),
    }

    name: Name = required("The stream's name.")
    create_or_update: bool = option(False, "Apply the other fields at start.")
    take_over: bool = option(False, "Become the stream's owner, who alone may make changes that remove messages.")
    subjects: list[Pattern] = option([], "Added to those it has; a new stream defaults to the task's subject.")
    description: str | None = option(None, "A note for people.")
    replicas: int | None = option(None, "How many servers of a cluster hold the stream.", ge=1, le=5)
    retention: Retention | None = option(None, "What keeps a message in the stream.")
    discard: Discard | None = option(None, "Which messages go when a limit is reached.")
    max_age: OptionalDuration = option(None, "How long messages are kept.")
    duplicate_window: OptionalDuration = option(None, "How long message ids are remembered.")
    max_messages: int | None = option(None, "The most messages.")
    max_messages_per_subject: int | None = option(None, "The most messages of one subject.")
    max_bytes: int | None = option(None, "The most bytes.")
    max_message_size: int | None = option(None, "The largest message, in bytes.")
    max_consumers: int | None = option(None, "The most consumers.")
    discard_new_per_subject: bool | None = option(None, "Apply `discard: new` to each subject's limit.")
    allow_direct: bool | None = option(None, "Let any replica answer reads.")
    allow_rollup: bool | None = option(None, "Let a message replace earlier ones.")
    deny_delete: bool | None = option(None, "Forbid deleting messages.")
    deny_purge: bool | None = option(None, "Forbid purging.")

    @model_validator(mode="after")
    def _take_over_is_not_ignored(self) -> Self:
        if self.take_over is True and self.create_or_update is False:
            raise ValueError("take_over needs create_or_update: true")
        return self


class NatsSubscriberConfig(RedeliveringConfig):
    """Reads a JetStream stream through a durable consumer, which replicas share.

    The data is JSON, Avro or Arrow as it was published; any other body is a string if it is UTF-8, else bytes. The
    subject is the message's, the id is its `Nats-Msg-Id`, and `meta.headers` has the first value of each header, if
    there are any. A value that is not UTF-8 is `{"$base64": ...}`. A new consumer starts at `start_at`, and an
    existing one keeps its position.
    """

    renamed = {
        "max_messages": Renamed("max_messages_per_batch"),
        "max_ack_wait": Renamed("ack_timeout"),
        "delay": Renamed(),
        "msg_id": Renamed(),
    }

    url: str = option("localhost:4222", _URL)
    credentials_path: str | None = option(None, _CREDENTIALS)
    domain: Domain | None = option(None, _DOMAIN)
    subject: Pattern = required("The subject to read; wildcards are allowed.")
    stream: Stream | None = option(None, "By default, the stream that holds the subject.")
    durable_name: Name | None = option(None, "The consumer's name; by default it comes from the flow and the task.")
    start_at: Annotated[str, AfterValidator(_start_at)] = option(
        "beginning", "Where a new consumer starts: `beginning`, `new`, or a time such as 2026-01-31T08:00:00Z."
    )
    max_messages_per_batch: int = option(200, "The most messages in one pull; at 1 nothing overtakes a message.", ge=1)
    batch_expires: Annotated[Duration, POSITIVE] = option("30s", "How long a pull waits at the server.")
    ack_wait: Annotated[OptionalDuration, POSITIVE] = option(
        None, "How soon a dead worker's messages are delivered again; by default `ack_timeout`, or 30s."
    )
    max_ack_pending: int | None = option(
        None, "The most unacknowledged messages of all replicas, or -1; by default enough for the flow.", ge=-1
    )
    max_waiting: int | None = option(None, "The most pulls that may wait at the server.", ge=1)
    throttle: OptionalDuration = option(None, "The least time between two messages, in each replica.")

    @property
    def ordered(self) -> bool:
        return self.max_in_flight == 1 or self.max_messages_per_batch == 1

    def keeps_order(self) -> bool:
        return self.ordered

    def check(self, checking: Checking) -> Iterable[Finding]:
        if self.ordered and self.max_ack_pending not in (None, 1):
            message = "max_ack_pending is taken as 1, since this source lets nothing overtake a message"
            yield Finding(message, ("max_ack_pending",), warning=True)
        if self.start_at == "beginning" or "{{" in self.start_at:
            return
        if getattr(self.stream, "retention", None) == "workqueue":
            yield Finding("a work-queue stream can only be read from the beginning; remove start_at", ("start_at",))
        elif self.start_at != "new" and datetime.fromisoformat(self.start_at) > datetime.now(UTC):
            message = "start_at is in the future, so a new consumer reads nothing until then"
            yield Finding(message, ("start_at",), warning=True)


class NatsPublisherConfig(ProcessorConfig):
    """Publishes each event's data to JetStream, and waits until the server has stored it.

    It emits `{stream, sequence, domain, duplicate}`. A duplicate is a success.
    """

    waits_on_service = True
    renamed = dict.fromkeys((*_SUBSCRIBER_ONLY, *_SUBSCRIBER_ONLY_TOO), Renamed())

    url: str = option("localhost:4222", _URL)
    credentials_path: str | None = option(None, _CREDENTIALS)
    domain: Domain | None = option(None, _DOMAIN)
    subject: Templated = required("The subject to publish to.")
    stream: Stream | None = option(None, "A stream to create or update at start.")
    msg_id: Templated | None = option(None, "The stream drops a second message with this id; by default only repeats.")
    headers: Annotated[dict[str, str], AfterValidator(_header_names), PER_EVENT] = option({}, "More headers to send.")
    ack_timeout: Annotated[Duration, POSITIVE] = option("10s", "How long to wait for the server's answer.")

    def check(self, checking: Checking) -> Iterable[Finding]:
        if "{{" not in self.subject:
            try:
                check_subject(self.subject)
            except ValueError as error:
                yield Finding(str(error), ("subject",))
        if self.msg_id and "{{" not in self.msg_id:
            message = "msg_id is the same for every event, so the stream drops all but the first; add a placeholder"
            yield Finding(message, ("msg_id",), warning=True)


class NatsKvConfig(ProcessorConfig):
    """Reads, writes, lists or deletes keys in a NATS key-value bucket.

    | Operation | Input data | Output data |
    |---|---|---|
    | `put` with `key` | `content` | `{key, revision}` |
    | `put` with `key_prefix` | `entries`, a list of `{key, value}` | `{put, deleted, unchanged}` |
    | `get` | | `{key, content, found}` |
    | `list` | | `{keys, count, prefix}`, and `values` if asked |
    | `delete` | | `{key}` |

    A value that is not a string is stored as JSON. The keys of `entries` are appended to the prefix, all are checked
    before any is written, and unchanged values are not written again. A value that is not UTF-8 is read and written
    as `content_base64`, `values_base64` or `value_base64`.
    """

    waits_on_service = True

    url: str = option("localhost:4222", _URL)
    credentials_path: str | None = option(None, _CREDENTIALS)
    domain: Domain | None = option(None, _DOMAIN)
    bucket: Annotated[str, AfterValidator(_bucket)] = required("The bucket, which is created if it is missing.")
    operation: Literal["put", "get", "list", "delete"] = required("What to do.")
    key: Templated | None = option(None, "The key to get, put or delete.")
    key_prefix: Templated | None = option(None, "What the keys start with, for `list` and a `put` of entries.")
    include_values: bool = option(False, "Makes `list` return the values too.")
    prune: bool = option(False, "Makes a `put` of entries delete the other keys under the prefix.")
    allow_empty: bool = option(False, "Lets `prune` delete every key when there are no entries.")
    ttl: Annotated[OptionalDuration, POSITIVE] = option(
        None, "How long a put key lives; the put also erases the key's history. Needs NATS 2.11."
    )
    history: int = option(1, "The values kept for each key in a new bucket.", ge=1, le=64)
    replicas: int | None = option(None, "How many servers of a cluster hold a new bucket.", ge=1, le=5)

    @model_validator(mode="after")
    def _has_what_the_operation_needs(self) -> Self:
        if self.operation in ("get", "delete") and self.key is None:
            raise ValueError(f"{self.operation} needs key")
        if self.operation == "put" and self.key is None and self.key_prefix is None:
            raise ValueError("put needs key, or key_prefix to write entries")
        return self

    def check(self, checking: Checking) -> Iterable[Finding]:
        entries = self.operation == "put" and self.key is None
        if self.url.startswith("redb:"):
            yield Finding("redb stores are not supported; give the URL of a NATS server", ("url",))
        if self.key is not None and "{{" not in self.key:
            try:
                check_key(self.key)
            except ValueError as error:
                yield Finding(str(error), ("key",))
        if self.prune is True and not entries:
            yield Finding("prune has no effect without a put of entries", ("prune",), warning=True)
        elif self.prune is True and not (self.key_prefix or "").endswith((".", "/", "}}")):
            yield Finding("with prune, key_prefix must end in . or /", ("key_prefix",))
        if self.ttl is not None and self.operation != "put":
            yield Finding("ttl has no effect without put", ("ttl",), warning=True)
