"""The four forms that an event's data takes. Each converts on first use and is then shared, so never mutate a view."""

import base64
from typing import TYPE_CHECKING, Any, ClassVar

from flowgen.errors import PermanentError
from flowgen.events import json_codec

if TYPE_CHECKING:
    import pyarrow

_UNREAD: Any = object()
_ORJSON_BUFFER_BYTES = 8192
# Past these, turning data into its view or its JSON text takes more than a few milliseconds.
_SLOW_CELLS = 4096
_SLOW_TYPED_BYTES = 64 * 2**10
_SLOW_TEXT_BYTES = 2**20


class Payload:
    """An event's data in the form in which it came. It is converted on first use, and never changed."""

    __slots__ = ("_text", "_value")
    format: ClassVar[str]

    def __init__(self) -> None:
        self._value = _UNREAD
        self._text: bytes | None = None

    def view(self) -> Any:
        """The data as JSON values: what templates and scripts see."""
        value = self._value
        if value is _UNREAD:
            value = self._value = self._read()
        return value

    def json(self) -> bytes:
        """The view as JSON text."""
        text = self._text
        if text is None:
            text = json_codec.dumps(self.view())
            if len(text) < _ORJSON_BUFFER_BYTES:
                text = bytes(memoryview(text))  # or each event in a buffer would hold all of orjson's spare room
            self._text = text
        return text

    def size(self) -> int:
        """The bytes that it holds, for budgets."""
        return len(self._text or self.json())

    def table_rows(self) -> int:
        """The rows of the Arrow batches in it."""
        return 0

    def is_slow_to_read(self) -> bool:
        """Whether `view` and `json` should first be called on a thread."""
        return False

    def _read(self) -> Any:
        raise NotImplementedError


def not_a_payload(value: object) -> PermanentError:
    return PermanentError(f"the task gave {type(value).__name__} as an event's data; wrap it, as in Json(value)")


class Json(Payload):
    """`Json(value)`, or `Json(text=...)` for text that is known to be valid. Text from outside goes through `parse`."""

    __slots__ = ()
    format = "json"

    def __init__(self, value: Any = _UNREAD, text: bytes | None = None) -> None:
        self._value = value
        self._text = text

    @staticmethod
    def parse(text: bytes) -> "Json":
        """Raises `PermanentError` if the text is not JSON."""
        # The value is not kept. Scripts and sinks take the text, and a value is many times its size.
        json_codec.check(text)
        return Json(_UNREAD, text)

    def _read(self) -> Any:
        assert self._text is not None
        return json_codec.loads(self._text)


class Partial(Json):
    """A piece of a result that a later event gives whole. It is left out of the reply to a caller."""

    __slots__ = ()


class Batch(Json):
    """A buffer's output. It keeps its events' payloads apart, and joins them only for a task that wants the whole."""

    __slots__ = ("_size", "facts", "is_typed", "parts")

    def __init__(self, parts: list[Payload], facts: dict[str, Any]) -> None:
        super().__init__()
        self.parts = parts
        self.facts = facts
        # Whether some part is Arrow or Avro, whose types the JSON text does not show.
        self.is_typed: bool = any(type(part) is not Json and _is_typed(part) for part in parts)
        self._size: int | None = None

    def json(self) -> bytes:
        if self._text is None:
            pieces = [b","] * (2 * len(self.parts) + 1)
            pieces[1::2] = [part.json() for part in self.parts]
            pieces[0], pieces[-1] = b'{"batch":[', b"]," + json_codec.dumps(self.facts)[1:]
            self._text = b"".join(pieces)
        return self._text

    def size(self) -> int:
        if self._size is None:
            self._size = sum([part.size() for part in self.parts])
        return self._size

    def table_rows(self) -> int:
        return sum(part.table_rows() for part in self.parts) if self.is_typed else 0

    def is_slow_to_read(self) -> bool:
        if self.is_typed:
            return self.size() > _SLOW_TYPED_BYTES or any(part.is_slow_to_read() for part in self.parts)
        return self.size() > _SLOW_TEXT_BYTES

    def _read(self) -> Any:
        if self.is_slow_to_read():  # the parser keeps the GIL, so one long call would stall the loop from any thread
            return {"batch": [json_codec.loads(part.json()) for part in self.parts], **self.facts}
        return json_codec.loads(self.json())


def _is_typed(part: Payload) -> bool:
    return part.is_typed if isinstance(part, Batch) else isinstance(part, Arrow | Avro)


class Bytes(Payload):
    """Content that no task has decoded."""

    __slots__ = ("content",)
    format = "bytes"

    def __init__(self, content: bytes) -> None:
        super().__init__()
        self.content = content

    def size(self) -> int:
        return len(self.content)

    def _read(self) -> str:
        return base64.b64encode(self.content).decode()


class Text(Bytes):
    """A string to scripts and templates, which is published again byte for byte."""

    __slots__ = ()

    def _read(self) -> str:
        return self.content.decode("utf-8-sig")


class Arrow(Payload):
    """One `pyarrow.RecordBatch`, which passes between tasks uncopied."""

    __slots__ = ("batch",)
    format = "arrow"

    def __init__(self, batch: "pyarrow.RecordBatch") -> None:
        super().__init__()
        self.batch = batch

    def size(self) -> int:
        return int(self.batch.nbytes)

    def table_rows(self) -> int:
        return int(self.batch.num_rows)

    def is_slow_to_read(self) -> bool:
        return bool(self.batch.num_rows * self.batch.num_columns > _SLOW_CELLS or self.size() > _SLOW_TYPED_BYTES)

    def _read(self) -> Any:
        from flowgen.events import arrow_view

        return arrow_view.rows(self.batch)

    def ipc_stream(self) -> bytes:
        """The batch in Arrow's IPC stream format."""
        import pyarrow

        stream = pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_stream(stream, self.batch.schema) as writer:
            writer.write_batch(self.batch)
        return bytes(stream.getvalue().to_pybytes())


class Avro(Payload):
    """One binary datum and the JSON text of its schema."""

    __slots__ = ("datum", "schema")
    format = "avro"

    def __init__(self, schema: str, datum: bytes) -> None:
        super().__init__()
        self.schema = schema
        self.datum = datum

    def size(self) -> int:
        return len(self.datum)

    def is_slow_to_read(self) -> bool:
        return len(self.datum) > _SLOW_TYPED_BYTES

    def _read(self) -> Any:
        from flowgen.events import avro_view

        return avro_view.decode(self.schema, self.datum)
