"""Rhai scripts and Handlebars templates. The source is in worker/rhai."""

from collections.abc import Mapping
from typing import Protocol, TypeAlias, TypedDict, TypeVar, final

class TemplateError(ValueError): ...

@final
class Template:
    def __init__(self, source: str) -> None: ...
    def render(self, context: bytes) -> list[str]:
        """Renders against JSON. Even indexes are literal or `{{{raw}}}` text; each odd one is a `{{value}}`."""

class CompileError(ValueError):
    line: int | None
    column: int | None
    resource: str | None  # the imported resource that holds the mistake

class _Limits(Protocol):
    @property
    def max_operations(self) -> int: ...
    @property
    def max_call_depth(self) -> int: ...
    @property
    def max_string_size(self) -> int: ...
    @property
    def max_array_size(self) -> int: ...
    @property
    def max_map_size(self) -> int: ...
    @property
    def max_expr_depth(self) -> int: ...
    @property
    def max_function_expr_depth(self) -> int: ...
    @property
    def max_memory(self) -> int: ...
    @property
    def timeout(self) -> float: ...

class _Envelope(Protocol):
    subject: str
    id: str | None
    timestamp: int
    @property
    def task_id(self) -> int: ...
    @property
    def task_type(self) -> str: ...
    @property
    def error(self) -> str | None: ...

_AnyEnvelope = TypeVar("_AnyEnvelope", bound=_Envelope)

class _Host(Protocol):
    """Answers `ctx.cache` and `ctx.resource` on the script's thread. What it raises comes out of `run`."""

    def get(self, key: str, /) -> str | None: ...
    def put(self, key: str, value: str, ttl: int | None, /) -> bool: ...
    def delete(self, key: str, /) -> bool: ...
    def list_keys(self, prefix: str, /) -> list[str]: ...
    def put_if_absent(self, key: str, value: str, ttl: int | None, /) -> bool: ...
    def increment(self, key: str, by: int, ttl: int | None, /) -> int | None: ...
    def resource(self, key: str, /) -> str | None: ...

class UnknownName(TypedDict):
    kind: str
    name: str
    line: int | None
    column: int | None
    resource: str | None
    known: list[str]  # the names of that kind that do exist

# Depth, kind, text, line and column. A node's children follow it, one level deeper.
Row: TypeAlias = tuple[int, str, str, int, int]
# The data as JSON (None if it equals the input's), and the subject and id (None if they are the input's).
Emitted: TypeAlias = tuple[bytes | None, tuple[str, str | None] | None]
# The events; ctx.meta as JSON if it changed; the printed lines, each marked True if from `debug`; the error.
Outcome: TypeAlias = tuple[list[Emitted], bytes | None, list[tuple[bool, str]], str | None]

@final
class Program:
    """A compiled script, which any number of threads may run at once. Compiling too may raise MemoryError."""

    def __init__(
        self,
        code: str,
        limits: _Limits,
        *,
        modules: Mapping[str, str] = ...,
        env: Mapping[str, str] | None = None,
        env_is_complete: bool = True,
        returns_events: bool = False,
    ) -> None:
        """Compiles without running anything. `modules` are resources by key. With `env`, the code is a template."""

    @property
    def needs_data(self) -> bool: ...
    @property
    def needs_meta(self) -> bool: ...
    @property
    def needs_envelope(self) -> bool: ...
    @property
    def reads_error(self) -> bool: ...
    @property
    def writes_cache(self) -> bool: ...
    @property
    def uses_resources(self) -> bool: ...
    def unknown_names(self) -> list[UnknownName]:
        """The names that the code uses and nothing seems to define."""

    def outline(self) -> list[tuple[str | None, list[Row]]]:
        """The syntax tree of the script, under None, and of each module, under its key."""

    def run_inline(self, data: bytes | None, meta: bytes | None, envelope: _Envelope | None) -> Outcome | None:
        """Runs briefly, holding the GIL. None means that it had no effect and needs `run`."""

    def run_each(
        self, data: list[bytes], meta: list[bytes] | None, envelopes: list[_AnyEnvelope] | None, seconds: float
    ) -> tuple[list[bytes | None], Outcome | None]:
        """Runs inline on each record in turn, with a budget for each.

        The list has an entry for each leading record that was plain: its new data, the object from `data` if that is
        unchanged, or None if it was filtered. If the next record failed, printed, changed its meta, subject or id, or
        became several events, its outcome comes second. Otherwise that record has had no effect: it is over 64 KiB,
        it needs `run`, or `seconds` were used up, which is looked at only after a record.
        """

    def run(self, data: bytes | None, meta: bytes | None, envelope: _Envelope | None, host: _Host) -> Outcome:
        """Runs to its limits with the GIL released. Raises MemoryError if the system refuses it a stack."""

    def cancel(self) -> None:
        """Ends every run that is under way, and any later one that is not brief."""

def count_json(texts: list[bytes]) -> int:
    """How many leading texts are surely JSON within the limits. `json_codec.check` must judge the next one."""

def imported_resources(code: str) -> list[str]:
    """The keys of the resources that the code itself imports."""

def set_clock(seconds: int | None) -> None:
    """Stops `timestamp_now()` at this time in every script of the process. None starts it again."""
