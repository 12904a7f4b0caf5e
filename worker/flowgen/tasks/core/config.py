"""The models of generate, iterate, buffer, convert and log."""

import math
import time
import zoneinfo
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from flowgen.api import Checking, Finding, PositionEdit, ProcessorConfig, SourceConfig, check_schema
from flowgen.errors import did_you_mean
from flowgen.settings import (
    POSITIVE,
    VERBATIM,
    ByteBudget,
    Duration,
    OptionalCount,
    OptionalDuration,
    Templated,
    TextOrResource,
    option,
    required,
)
from flowgen.tasks.core.cron import Cron


def _valid_cron(expression: str) -> str:
    Cron(expression)
    return expression


def _valid_timezone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        hint = did_you_mean(name, zoneinfo.available_timezones())
        raise ValueError(f"not an IANA time zone, such as Europe/Berlin.{hint}") from None
    return name


class GenerateConfig(SourceConfig):
    """Emits an event on a schedule, or a fixed number of times.

    The data is the payload. An object gains `system_info`, with `last_run_time` (this run) and `next_run_time` in Unix
    seconds; the last counted run has no next one. A run starts once the one before has finished or rests in a buffer.

    With `count`, `meta.run_number` goes from 1 to `count`. The number of a failed run is used again, and a restart goes
    on from the first number that has not succeeded. See the [backfill recipe](../recipes/backfill.md).

    A failed run waits for the next scheduled time. With `count`, the task gives up after `retry.max_attempts` failed
    runs in a row, and `flowgen run` exits with 1. With `count` alone, runs are retried after the waits of `retry`, and
    a permanent failure, such as a script error, is final unless `retry` is set.

    `cron` has five fields, with optional leading seconds and then a trailing year. It understands names, `L`, `W`, `#`
    and nicknames such as `@daily`. A time that daylight saving skips or repeats runs once.
    """

    runs_once = True

    payload: Annotated[Any, VERBATIM] = option({}, "The event's data, not templated.")
    interval: Annotated[OptionalDuration, POSITIVE] = option(
        None, "The time between runs; the first comes one interval after the first start."
    )
    cron: Annotated[str, AfterValidator(_valid_cron)] | None = option(None, "When to run, as a cron expression.")
    timezone: Annotated[str, AfterValidator(_valid_timezone)] = option("UTC", "The IANA time zone of `cron`.")
    catch_up: Duration = option(
        "1m", "Cron times that passed while no worker was running still run if they are at most this old."
    )
    count: OptionalCount = option(None, "Stop after this many successful runs; alone, they follow each other at once.")
    allow_rerun: bool = option(False, "Count from zero at each start, rather than from the stored count.")
    ack_timeout: Annotated[OptionalDuration, POSITIVE] = option(None, "A run that takes longer counts as failed.")

    @model_validator(mode="after")
    def _has_one_schedule(self) -> Self:
        if self.interval and self.cron:
            raise ValueError("set interval or cron, not both")
        if not (self.interval or self.cron or self.count):
            raise ValueError("set interval, cron or count")
        return self

    def check(self, checking: Checking) -> Iterable[Finding]:
        if self.cron and "{{" not in self.cron and Cron(self.cron).next_after(time.time()) is None:
            yield Finding("this cron expression matches no time in the future", ("cron",), warning=True)

    def keeps_order(self) -> bool:
        return True

    def checked_position(self, edit: PositionEdit) -> Any:
        from flowgen.tasks.core.generate_position import checked_position

        return checked_position(edit)


class IterateConfig(ProcessorConfig):
    """Emits each element of an array as its own event, in order.

    It works on the JSON view, so an Arrow batch gives its rows. Each event's meta gains `iterate_count`, the array's
    length, and `iterate_id`, the same for all elements of one array. An empty array is a success. A missing key or
    anything but an array fails the event.
    """

    reaches_outside = False
    rows_in_an_event = "one"

    iterate_key: Annotated[str | None, VERBATIM] = option(
        None, "The top-level key that holds the array; unset, the data itself is the array."
    )

    def check(self, checking: Checking) -> Iterable[Finding]:
        if self.into is not None:
            yield Finding("into would join what iterate has just taken apart; remove it", ("into",))


class BufferConfig(ProcessorConfig):
    """Gathers events into batches.

    The data is `{batch, batch_size, flush_reason}`, plus `partition_key` when that is set, and the meta is the first
    event's. Every message of a batch is acknowledged only once the batch has succeeded. If it fails permanently, its
    messages are sent again in smaller batches until the bad one fails alone.

    | `flush_reason` | Meaning |
    |---|---|
    | `size` | The batch is full |
    | `timeout` | Its first event has waited for `timeout` |
    | `completion` | With `flush_on_completion`: no more of its source message can arrive |
    | `source_full` | The buffer has reached `max_bytes`, or its sources hold as much as they may |
    | `shutdown` | The sources have finished or are stopping |

    With `flush_on_completion`, `size` and `timeout` still end a batch, and a batch is also flushed when other events of
    its message have failed. To rule that out, [check the count](../data/postgres.md#exporting-changed-rows).
    """

    reaches_outside = False

    size: int = required("Events per batch.", ge=1)
    timeout: Annotated[Duration, POSITIVE] = option("30s", "The longest that a batch waits, from its first event.")
    max_bytes: ByteBudget = option(None, "The most bytes that it holds, such as 32MiB, or `unlimited`.")
    partition_key: Templated | None = option(None, "Keeps one batch, with its own timer, for each value.")
    flush_on_completion: bool = option(
        False, "Batches each source message apart, and flushes once no more of it can arrive."
    )

    def keeps_order(self) -> bool:
        return True

    def may_split(self) -> bool:
        return False

    def check(self, checking: Checking) -> Iterable[Finding]:
        if self.into is not None:
            yield Finding("a batch has many inputs, so there is none that into could add to; remove it", ("into",))
        for field in ("max_in_flight", "order_by"):
            if getattr(self, field) is not None:
                yield Finding(f"{field} has no effect on a buffer, which keeps order", (field,), warning=True)
        if self.flush_on_completion is True and self.max_bytes not in (None, math.inf):
            yield Finding("max_bytes has no effect with flush_on_completion", ("max_bytes",), warning=True)
        splits = any(task.may_split() for task in checking.upstream if not isinstance(task, SourceConfig))
        for source in checking.upstream:
            patience = getattr(source, "ack_timeout", None) if isinstance(source, SourceConfig) else None
            waits = isinstance(self.timeout, float) and not self.flush_on_completion and self.size != 1
            if waits and isinstance(patience, float) and patience <= self.timeout:
                message = f"a batch may wait for {self.timeout:g}s, which outlasts the ack_timeout of '{source.name}'"
                yield Finding(f"{message}; lower this buffer's timeout", ("timeout",), warning=True)
            limit = source.max_in_flight if isinstance(source, SourceConfig) else None
            if isinstance(limit, int) and isinstance(self.size, int) and limit < self.size and not splits:
                message = f"size is {self.size}, but max_in_flight of '{source.name}' allows batches of only {limit}"
                yield Finding(message, ("size",), warning=True)


class ConvertConfig(ProcessorConfig):
    """Converts the data among JSON, Arrow and Avro, or base64 text to bytes.

    The rows are an object, an array of objects, a buffer's `batch`, or Arrow's or Avro's own. Arrow is one event for
    all rows, and Avro one for each. A value that does not fit its type exactly fails the event. The id is kept. See
    [Data formats](../data/data-formats.md).
    """

    reaches_outside = False
    rows_in_an_event = "as_in_its_input"

    target_format: Literal["json", "arrow", "avro", "bytes"] = option(
        "avro", "The format to convert to. `bytes` takes base64 text, or a file that was uploaded in a form."
    )
    # BaseModel has a method named `schema`.
    row_schema: TextOrResource | None = option(
        None, "An Arrow or Avro schema in JSON; unset, the types come from the data.", alias="schema"
    )
    extra_columns: Literal["warn", "drop", "fail"] = option(
        "warn", "For a column that the schema lacks: drop it with a warning, drop it, or fail."
    )

    def may_split(self) -> bool:
        return self.target_format == "avro"

    def check(self, checking: Checking) -> Iterable[Finding]:
        if self.target_format == "bytes" and self.row_schema is not None:
            return [Finding("bytes have no schema", ("schema",))]
        return check_schema(self.row_schema, checking, as_table=self.target_format != "avro")


class LogConfig(ProcessorConfig):
    """Logs each event's data, and passes the event on unchanged.

    A failed event is logged at `error` with its cause, and stays failed.
    """

    reaches_outside = False
    rows_in_an_event = "as_in_its_input"

    level: Literal["trace", "debug", "info", "warn", "error"] = option("info", "The level of the log line.")
    include_meta: bool = option(False, "Log the event's meta too.")

    def keeps_order(self) -> bool:
        return True

    def may_split(self) -> bool:
        return False
