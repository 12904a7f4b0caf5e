"""The fields that all tasks share, and what a task's model tells the linter and the operator."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from flowgen.api.container import cpu_count
from flowgen.api.pace import RateLimit
from flowgen.api.retry import Retry
from flowgen.errors import PermanentError, did_you_mean
from flowgen.events import json_codec, templates
from flowgen.settings import (
    POSITIVE,
    VERBATIM,
    ByteBudget,
    Duration,
    OptionalCount,
    OptionalDuration,
    ResourceRef,
    Settings,
    Templated,
    option,
    required,
)

MAX_DEPENDS_ON = 32
OTHERWISE = "otherwise"
_SECONDS_FOR_A_SERVICE = 300.0

# See `ProcessorConfig.result_shape`.
ResultShape = Literal["one", "rows", "each"]
RowsInAnEvent = Literal["one", "as_in_its_input", "any"]
# The keys and indexes that lead from a task to one of its fields.
FieldPath = tuple[str | int, ...]
TaskName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$", max_length=63), VERBATIM]


@dataclass(frozen=True)
class Finding:
    """Something wrong with a task. `line` and `column` count from 1 inside the field's text, or inside `resource`."""

    message: str
    field: FieldPath = ()
    warning: bool = False
    line: int | None = None
    column: int | None = None
    resource: str | None = None


@dataclass(frozen=True)
class Checking:
    """What a task may consult while it is checked. It connects to nothing."""

    # Returns a resource's text, or None if it is missing. Itself None when the resources are not at hand.
    read_resource: Callable[[str], str | None] | None = None
    # The tasks that this one's events have passed through, in the order of the file.
    upstream: tuple["TaskConfig", ...] = ()

    def text_of(self, source: str | ResourceRef | None) -> str | None:
        """Inline text or a resource's. None if that is not at hand."""
        if isinstance(source, ResourceRef):
            return self.read_resource(source.resource) if self.read_resource else None
        return source

    def template_problems(self, source: str | ResourceRef | None, field: str) -> Iterator[Finding]:
        """For a text that is rendered for each event."""
        try:
            templates.check(self.text_of(source) or "", per_event=True)
        except PermanentError as error:
            yield Finding(str(error), (field,))


def resource_references(value: object, path: FieldPath = ()) -> Iterator[tuple[FieldPath, ResourceRef]]:
    """Each `{resource: key}` of a config, at any depth."""
    if isinstance(value, ResourceRef):
        yield path, value
    elif isinstance(value, Settings):
        for name, item in value:
            yield from resource_references(item, (*path, type(value).model_fields[name].alias or name))
    elif isinstance(value, list | dict):
        for index, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from resource_references(item, (*path, index))


class TaskConfig(Settings):
    """What the models of all tasks share. A task's own derives from one of the subclasses."""

    # Whether the flow's author decides what its output holds, as in a script.
    runs_code: ClassVar[bool] = False
    # False for a task that touches nothing but events and the cache, which `flowgen test` runs for real.
    reaches_outside: ClassVar[bool] = True
    # What its events usually hold, for the advice to buffer them.
    rows_in_an_event: ClassVar[RowsInAnEvent] = "any"
    # Fields that, when unset, take the value of this key of the app config.
    app_defaults: ClassVar[Mapping[str, str]] = {"retry": "retry"}

    name: TaskName = required("Unique within the flow.")
    depends_on: list[TaskName] | None = option(
        None, "Earlier tasks to receive from, instead of the previous one.", max_length=MAX_DEPENDS_ON
    )
    retry: Retry = option({}, "Replaces the app's retry settings for this task.")
    max_in_flight: int | None = option(None, "Events handled at a time; 1 keeps their order.", ge=1, le=1_000_000)

    def check(self, checking: Checking) -> Iterable[Finding]:
        """Problems beyond the types of the fields. A field that uses `{{env.X}}` still holds that text here."""
        return ()

    def check_replicated(self, checking: Checking, replicas: int) -> Iterable[Finding]:
        """Warnings that apply when this task gets events on several replicas at once."""
        return ()

    def resource_keys(self, checking: Checking) -> Iterable[str]:
        """The resources that the task loads at start."""
        return [reference.resource for _, reference in resource_references(self)]

    def reads_any_resource(self, checking: Checking) -> bool:
        """Whether the task picks resources while it runs, so that all of them must be shipped with it."""
        return False

    def writes_cache(self, checking: Checking) -> bool:
        """Whether it writes to the flow's cache, which earns a warning where that is a ConfigMap."""
        return False

    def position_key_prefix(self) -> str | None:
        """If it keeps its position in the cache, what those keys start with, before a dot."""
        return None

    def check_cache_value(self, value: bytes, stored: bytes | None) -> None:
        """Raises ValueError if the task could not use this value, which a user is setting for one of those keys."""

    def keeps_order(self) -> bool:
        """Whether events leave it in the order in which they came, failures and redeliveries included."""
        return self.max_in_flight == 1

    def may_split(self) -> bool:
        """Whether one input may give several events."""
        return True


@dataclass(frozen=True)
class PositionEdit:
    """What `flowgen state set --cursors` asks of a source."""

    name: str  # as given to `inlet.cursors.open`
    position: Any
    stored: Any
    incarnation: str

    def fields(self, *names: str) -> dict[str, Any]:
        """The position of a source whose one cursor is an object. Raises ValueError if it has any other field."""
        if self.name:
            raise ValueError("the source has one cursor, under its own name")
        if not isinstance(self.position, dict):
            raise ValueError(f"the position is a JSON object, with the fields {', '.join(names)}")
        for field in self.position.keys() - names:
            hint = did_you_mean(field, names) or f" It has {', '.join(names)}."
            raise ValueError(f"the position has no field '{field}'.{hint}")
        return self.position


class SourceConfig(TaskConfig):
    """The base of the model of a source that delivers each message once."""

    # Whether a second copy would repeat the first one's events. Such a source runs on the leader only.
    runs_once: ClassVar[bool] = False
    # The app config section of the listener that it answers on, if any.
    listener: ClassVar[str | None] = None
    # False for one that only publishes something on its listener, and so is no task's parent.
    emits: ClassVar[bool] = True

    max_in_flight: int | None = option(
        None, "The most unacknowledged messages; at 1 nothing overtakes a message.", ge=1, le=1_000_000
    )
    max_bytes: ByteBudget = option(None, "The most bytes of unacknowledged messages, such as 64MiB, or `unlimited`.")

    def needs_user(self) -> bool:
        """Whether a serving source admits only callers who have logged in."""
        return False

    def route(self) -> str | None:
        """What a serving source answers, such as `POST /orders`. No two tasks may claim the same."""
        return None

    def checked_position(self, edit: PositionEdit) -> Any:
        """What to store when a user sets a cursor. Raises ValueError if the source could not read the position."""
        if edit.stored is None:
            raise ValueError("the source has stored no such cursor")
        if (kind := json_codec.type_name(edit.stored)) != json_codec.type_name(edit.position):
            raise ValueError(f"the position must be {kind}, as the stored one is")
        return edit.position


class RedeliveringConfig(SourceConfig):
    """The fields of a source that delivers a failed message again."""

    rows_in_an_event: ClassVar[RowsInAnEvent] = "one"

    ack_timeout: Annotated[OptionalDuration, POSITIVE] = option(
        None, "A message that the flow has not finished by then is delivered again."
    )
    max_deliver: Annotated[OptionalCount, BeforeValidator(lambda count: None if count in (-1, "-1") else count)] = (
        option(None, "Skip a message after it has failed this often on its own; this loses it. Unset, never.")
    )
    backoff: list[Duration] = option(
        [], "Waits between deliveries, the last repeating; by default they grow as `retry` says.", max_length=100
    )

    def redelivery_wait(self, failures: int) -> float:
        """The seconds until a message that has failed this often comes again."""
        if self.backoff:
            return self.backoff[min(failures, len(self.backoff)) - 1]
        return self.retry.wait_after(failures)


def _boolean_as_code(value: object) -> object:
    """YAML reads `when: false` as a boolean."""
    return str(value).lower() if isinstance(value, bool) else value.strip() if isinstance(value, str) else value


class ProcessorConfig(TaskConfig):
    """The base of a processor's model."""

    # True for tasks that mostly wait on a service, false for those that parse, encode or batch.
    waits_on_service: ClassVar[bool] = False
    # The keys of its output's meta that the input gains with `into`.
    result_meta: ClassVar[tuple[str, ...]] = ()

    when: Annotated[str | None, BeforeValidator(_boolean_as_code), VERBATIM] = option(
        None, "Take only events for which this Rhai is true, or `otherwise`.", min_length=1
    )
    into: Annotated[str | None, VERBATIM] = option(
        None, "Pass on the input, with the result under this key.", min_length=1
    )
    rate_limit: RateLimit | None = option(None, "The most attempts in each worker, such as 10/s.")
    order_by: Templated | None = option(None, "Events with equal values of this keep their order.", min_length=1)

    def keeps_order(self) -> bool:
        return self.order_by is not None or super().keeps_order()

    def needs_order(self) -> bool:
        """Whether it must never be given a message while an earlier one of that stream has yet to come.

        It then handles one event at a time, and its source delivers again from a failed message on, in order.
        """
        return False

    def result_shape(self) -> ResultShape:
        """How `into` joins its outputs. `each` lists them, and `rows` concatenates those that are arrays.

        `one` takes a single output as it is, and treats several as `rows` does.
        """
        return "one"

    def result_rows(self) -> str | None:
        """The key that holds the rows, if each output is a page around them. `into` keeps only those."""
        return None

    def longest_attempt(self) -> float:
        """For how many seconds it may work on an event with nothing to show, before the flow can count as stalled."""
        for name in ("timeout", "query_timeout", "ack_timeout", "max_poll_duration"):
            if name in type(self).model_fields:
                seconds = getattr(self, name) or 0.0
                if isinstance(seconds, int | float):  # a plugin's field of that name may mean something else
                    return seconds
        return _SECONDS_FOR_A_SERVICE if self.reaches_outside else 0.0

    def slots(self) -> int:
        """How many events it handles at a time."""
        if self.needs_order():
            return 1
        return self.max_in_flight or (64 if self.waits_on_service else cpu_count())
