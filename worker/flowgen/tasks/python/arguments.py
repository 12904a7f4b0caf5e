"""The `event` and `ctx` that a user's function is given."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.event import Event
from flowgen.events.payloads import Json, Payload
from flowgen.tasks.python import tracebacks
from flowgen.tasks.python.values import json_of, own_copy, payload_of

if TYPE_CHECKING:
    import pyarrow

# The payload, subject, id and meta of an event to emit. No payload or meta means the input's.
Output: TypeAlias = tuple[Payload | None, str, str | None, dict[str, Any] | None]
# Puts a request to the task, by the name of a method of `Attempt`. For an async function it gives an awaitable.
Ask: TypeAlias = Callable[..., Any]
WriteLog: TypeAlias = Callable[[str, str, dict[str, Any]], None]

_UNREAD: Any = object()
_LONGEST_TTL = 100 * 365 * 86400


class EventCopy:
    """A function's own copy of an event, whose data and meta are made when it first reads them."""

    __slots__ = ("_data", "_event", "_meta", "id", "subject")

    def __init__(self, event: Event) -> None:
        self._event = event
        self._data = _UNREAD
        self._meta: dict[str, Any] = _UNREAD
        self.id = event.id
        self.subject = event.subject

    @property
    def data(self) -> Any:
        data = self._data
        if data is _UNREAD:
            payload = self._event.payload
            data = self._data = json_codec.loads(payload.json()) if type(payload) is Json else own_copy(payload)
        return data

    @data.setter
    def data(self, value: Any) -> None:
        self._data = value

    @property
    def table(self) -> "pyarrow.Table":
        """The rows as they arrived."""
        from flowgen.tasks.python.tables import table_of

        return table_of(self._event.payload)

    @property
    def meta(self) -> dict[str, Any]:
        if self._meta is _UNREAD:
            self._meta = json_codec.loads(json_codec.dumps(self._event.meta))
        return self._meta

    @meta.setter
    def meta(self, value: dict[str, Any]) -> None:
        if not isinstance(value, dict):
            raise TypeError(f"the meta must be a dict, not {type(value).__name__}")
        self._meta = value

    timestamp = property(lambda self: self._event.timestamp)
    error = property(lambda self: self._event.error)
    task_id = property(lambda self: self._event.task_id)
    task_type = property(lambda self: self._event.task_type)

    def __getitem__(self, key: object) -> Any:
        raise TypeError(f"the event is no dict; its data is event.data, as in event.data[{key!r}]")

    def __repr__(self) -> str:
        return f"Event(id={self.id!r}, subject={self.subject!r}, data={self.data!r})"

    def _output(self, result: Any) -> Output:
        """What the function's result stands for. It is hidden from the function, which has no use for it."""
        meta = None if self._meta is _UNREAD else json_codec.loads(json_of(self._meta, "the meta"))
        if result is not self:
            return payload_of(result, self._event.payload), self._event.subject, self._event.id, meta
        if not isinstance(self.subject, str) or not isinstance(self.id, str | None):
            raise PermanentError("event.subject must be text, and event.id text or None")
        arrived = self._event.payload
        payload = None if self._data is _UNREAD else payload_of(self._data, arrived)
        if type(payload) is Json and type(arrived) is not Json and payload.json() == json_of(arrived.view()):
            payload = None  # it was only read, so it keeps its form
        return payload, self.subject, self.id, meta


output_of = EventCopy._output


class Context:
    __slots__ = ("_ask", "_event", "log", "state")

    def __init__(self, event: EventCopy, ask: Ask, log: "Log", state: Any) -> None:
        self._event = event
        self._ask = ask
        self.log = log
        self.state = state

    @property
    def meta(self) -> dict[str, Any]:
        return self._event.meta

    @meta.setter
    def meta(self, value: dict[str, Any]) -> None:
        self._event.meta = value

    @property
    def cache(self) -> "Cache":
        return Cache(self._ask)

    @property
    def resource(self) -> "Resource":
        return Resource(self._ask)


class Cache:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def get(self, key: str) -> Any:
        return self._ask("get", _key(key))

    def list_keys(self, prefix: str = "") -> Any:
        return self._ask("list_keys", _key(prefix))

    def put(self, key: str, value: Any, ttl_seconds: float | None = None) -> Any:
        return self._ask("put", _key(key), _text(value), _ttl(ttl_seconds))

    def delete(self, key: str) -> Any:
        return self._ask("delete", _key(key))

    def put_if_absent(self, key: str, value: Any, ttl_seconds: float | None = None) -> Any:
        return self._ask("put_if_absent", _key(key), _text(value), _ttl(ttl_seconds))

    def increment(self, key: str, by: int = 1, ttl_seconds: float | None = None) -> Any:
        if type(by) is not int:
            raise TypeError(f"increment adds an int, not {type(by).__name__}")
        return self._ask("increment", _key(key), by, _ttl(ttl_seconds))


class Resource:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def get(self, key: str) -> Any:
        return self._ask("resource", _key(key))

    __call__ = get


class Log:
    """Takes `%s` arguments as the standard library's loggers do, and keywords as fields of the line."""

    def __init__(self, write: WriteLog) -> None:
        self._write = write

    def debug(self, message: object, /, *arguments: object, **fields: object) -> None:
        self._log("debug", message, arguments, fields)

    def info(self, message: object, /, *arguments: object, **fields: object) -> None:
        self._log("info", message, arguments, fields)

    def warning(self, message: object, /, *arguments: object, **fields: object) -> None:
        self._log("warning", message, arguments, fields)

    def error(self, message: object, /, *arguments: object, **fields: object) -> None:
        self._log("error", message, arguments, fields)

    def exception(self, message: object, /, *arguments: object, **fields: object) -> None:
        error = sys.exception()
        self._log("error", message, arguments, fields, error and tracebacks.trace_of(error))

    def _log(
        self, level: str, message: object, arguments: tuple[object, ...], fields: dict[str, Any], trace: Any = None
    ) -> None:
        taken = ("time", "level", "message", "event", "flow", "task", "task_type", "exception", "exc_info", "self")
        shown = {f"{name}_" if name in taken else name: _loggable(value) for name, value in fields.items()}
        text = str(message) % arguments if arguments else str(message)
        self._write(level, text, shown | ({"exception": trace} if trace else {}))


def _loggable(value: Any) -> Any:
    try:
        return json_codec.loads(json_of(value))
    except PermanentError:
        return repr(value)


def _key(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f"a key must be text, not {type(key).__name__}")
    return key.encode().decode()  # refuses what no store could encode


def _text(value: Any) -> str:
    return (value.encode() if isinstance(value, str) else json_of(value, "the cache value")).decode()


def _ttl(seconds: float | None) -> float | None:
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds <= _LONGEST_TTL):
        raise ValueError(f"ttl_seconds must be a number above zero, and at most 100 years, not {seconds!r}")
    return seconds
