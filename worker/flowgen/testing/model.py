"""The fields of a `*.test.yaml` file."""

import base64
import datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, AwareDatetime, model_validator

from flowgen.settings import POSITIVE, VERBATIM, Duration, Settings, option, required

Value = Annotated[Any, VERBATIM]
Values = Annotated[list[Any] | None, VERBATIM]
Fields = Annotated[dict[str, Any], VERBATIM]
Texts = Annotated[dict[str, str], VERBATIM]


def _base64(text: str) -> str:
    joined = "".join(text.split())
    try:
        base64.b64decode(joined, validate=True)
    except ValueError:
        raise ValueError("must be base64, such as the output of `base64 FILE`") from None
    return joined


class Fed(Settings):
    """A message for a source, and how it should end."""

    source: str | None = option(None, "The source that it enters at; needed if the flow has several.")
    data: Value = option(None, "Its data; for `generate`, the task's own payload unless set.")
    subject: Annotated[str | None, VERBATIM] = option(None, "Its subject; unset, the source's name.")
    id: Annotated[str | None, VERBATIM] = option(None, "Its id.")
    meta: Fields = option({}, "Its meta, such as `headers`.")
    acked: bool | None = option(None, "Whether the source is acked; true unless `error` is set.")
    error: Annotated[str | None, VERBATIM] = option(None, "Part of the error that it fails with.")
    reply: Value = option(None, "The result that a caller gets; several are a list.")


class Answer(Settings):
    """What a stubbed task does with one event."""

    result: Value = option(None, "The data of the event that it emits.")
    results: Values = option(None, "The data of several events, or `[]` to filter.")
    result_base64: Annotated[Annotated[str, AfterValidator(_base64)] | None, VERBATIM] = option(
        None, "The raw bytes that it emits, such as a downloaded file, in base64."
    )
    meta: Fields = option({}, "Added to the meta of what it emits.")
    error: Annotated[str | None, VERBATIM] = option(None, "The error that it fails with.")
    transient: bool = option(False, "The error is one that is retried.")

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if len(self.model_fields_set & {"result", "results", "result_base64", "error"}) != 1:
            raise ValueError("set one of result, results and error, or result_base64 for bytes")
        return self


class Expected(Settings):
    """What one task should have seen."""

    received: Values = option(None, "The data of each event that it was given.")
    emitted: Values = option(None, "The data of each event that it passed on.")
    count: int | None = option(None, "How many events it was given.", ge=0)
    meta: Values = option(None, "For each event that it was given, some keys of the meta.")
    fields: Values = option(None, "For each event that it was given, some of its own fields as rendered.")
    partial: bool = option(False, "Maps in `received` and `emitted` may have more keys than are listed.")
    any_order: bool = option(False, "The events may come in any order.")


class Case(Settings):
    """One run of the flow, from an empty cache."""

    name: Annotated[str, VERBATIM] = required("What it shows.")
    events: list[Fed] = option([{}], "The messages to feed in, in order.", min_length=1)
    stubs: dict[str, Answer | list[Answer]] = option({}, "By task. A list answers call by call, and its last repeats.")
    cache: Fields = option({}, "Entries of `ctx.cache` at the start. A value that is not text is stored as JSON.")
    clock: AwareDatetime | None = option(None, "The time that `timestamp_now()` and `event.timestamp` stand still at.")
    expect: dict[str, Expected] = option({}, "By task.")
    expect_cache: Fields = option({}, "Entries at the end; null for none. What is not text is compared as JSON.")
    timeout: Annotated[Duration, POSITIVE] = option("30s", "How long it may take.")

    @property
    def micros(self) -> int | None:
        epoch = datetime.datetime.fromtimestamp(0, datetime.UTC)
        return (self.clock - epoch) // datetime.timedelta(microseconds=1) if self.clock else None


class Suite(Settings):
    """The tests of one flow."""

    flow_file: str | None = option(None, "The flow; unset, `x.yaml` beside `x.test.yaml`.")
    resources: str | None = option(None, "The folder of resources; unset, `resources` beside this file.")
    env: Texts = option({}, "Environment variables for the flow.")
    tests: list[Case] = required("The tests.", min_length=1)
