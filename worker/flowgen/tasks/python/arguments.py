"""The `event` and `ctx` that a user's function is given."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, cast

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
    """A function's own copy of an event, whose data and meta are made when it first reads them.

    For a record of a run, `event` is a function that makes the event. Most functions read only the data.
    """

    __slots__ = ("_arrived", "_data", "_event", "_id", "_meta", "_subject")

    def __init__(self, arrived: Payload, event: Event | Callable[[], Event]) -> None:
        self._arrived = arrived
        self._event = event
        self._data = self._id = self._subject = _UNREAD
        self._meta: dict[str, Any] = _UNREAD

    @property
    def id(self) -> Any:
        return self._original().id if self._id is _UNREAD else self._id

    @id.setter
    def id(self, value: Any) -> None:
        self._id = value

    @property
    def subject(self) -> Any:
        return self._original().subject if self._subject is _UNREAD else self._subject

    @subject.setter
    def subject(self, value: Any) -> None:
        self._subject = value

    @property
    def data(self) -> Any:
        data = self._data
        if data is _UNREAD:
            payload = self._arrived
            data = self._data = json_codec.loads(payload.json()) if type(payload) is Json else own_copy(payload)
        return data

    @data.setter
    def data(self, value: Any) -> None:
        self._data = value

    @property
    def table(self) -> "pyarrow.Table":
        """The rows as they arrived."""
        from flowgen.tasks.python.tables import table_of

        return table_of(self._arrived)

    @property
    def meta(self) -> dict[str, Any]:
        if self._meta is _UNREAD:
            self._meta = json_codec.loads(json_codec.dumps(self._original().meta))
        return self._meta

    @meta.setter
    def meta(self, value: dict[str, Any]) -> None:
        if not isinstance(value, dict):
            raise TypeError(f"the meta must be a dict, not {type(value).__name__}")
        self._meta = value

    timestamp = property(lambda self: self._original().timestamp)
    error = property(lambda self: self._original().error)
    task_id = property(lambda self: self._original().task_id)
    task_type = property(lambda self: self._original().task_type)

    def __getitem__(self, key: object) -> Any:
        raise TypeError(f"the event is no dict; its data is event.data, as in event.data[{key!r}]")

    def __repr__(self) -> str:
        return f"Event(id={self.id!r}, subject={self.subject!r}, data={self.data!r})"

    def _original(self) -> Event:
        event = self._event
        if not isinstance(event, Event):
            event = self._event = event()
        return event

    def _output(self, result: Any) -> Output:
        """What the function's result stands for. It is hidden from the function, which has no use for it."""
        meta = None if self._meta is _UNREAD else json_codec.loads(json_of(self._meta, "the meta"))
        if result is not self:
            event = self._original()
            return payload_of(result, self._arrived), event.subject, event.id, meta
        subject, id = self.subject, self.id
        if not isinstance(subject, str) or not isinstance(id, str | None):
            raise PermanentError("event.subject must be text, and event.id text or None")
        arrived = self._arrived
        payload = None if self._data is _UNREAD else payload_of(self._data, arrived)
        if type(payload) is Json and type(arrived) is not Json and payload.json() == json_of(arrived.view()):
            payload = None  # it was only read, so it keeps its form
        return payload, subject, id, meta

    def _record(self, result: Any) -> bytes | Json | Output:
        """The result as the data of a record that stays in its run or, if it cannot stay, as an `Output`."""
        if self._meta is _UNREAD:
            if type(result) is dict:
                return json_of(result)
            if result is self and self._data is _UNREAD and self._subject is _UNREAD and self._id is _UNREAD:
                return cast(Json, self._arrived)
        output = payload, subject, id, meta = self._output(result)
        event = self._original()
        is_same = subject == event.subject and id == event.id
        # As text, since in Python true equals 1.
        if not is_same or (meta is not None and json_codec.dumps(meta) != json_codec.dumps(event.meta)):
            return output
        payload = payload or self._arrived
        return payload if isinstance(payload, Json) else output


output_of, record_of = EventCopy._output, EventCopy._record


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
