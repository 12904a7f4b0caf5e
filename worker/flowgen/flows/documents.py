"""Reads YAML or JSON into JSON values, and remembers the line of each.

Scalars follow YAML 1.2, so `no`, `on`, `12:30`, `2024-01-02` and `007` stay text.
"""

import functools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from flowgen.api import FieldPath
from flowgen.errors import PermanentError
from flowgen.events.json_codec import exact_float, exact_int
from flowgen.flows.yaml_traps import lost_code, source_lines

MAX_FILE_BYTES = 16 * 2**20
MAX_DEPTH = 100
MAX_VALUES = 1_000_000  # with aliases expanded


_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]{1,3})?")
_SURROGATE_PAIR = re.compile(rb"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")


class UnreadableFile(PermanentError):
    def __init__(self, message: str, line: int | None = None, column: int | None = None) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class Place(NamedTuple):
    line: int
    column: int
    text_line: int | None = None  # where the first line of a `|` block is


@dataclass
class Document:
    value: Any = None
    places: dict[FieldPath, Place] = field(default_factory=dict)
    warnings: list[tuple[int, str]] = field(default_factory=list)  # each with its line

    def place_of(self, path: FieldPath) -> Place:
        """The place of the field, or else of the nearest one around it that the file has."""
        while path and path not in self.places:
            path = path[:-1]
        return self.places.get(path, Place(1, 1))


def read_documents(path: Path) -> list[Document]:
    try:
        with path.open("rb") as file:
            return parse_documents(file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise UnreadableFile(f"cannot read the file: {error.strerror}") from None


def parse_documents(content: bytes) -> list[Document]:
    """The documents that are not empty."""
    if len(content) > MAX_FILE_BYTES:
        raise UnreadableFile(f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")
    if content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        # JSON writers spell an emoji as two escapes, which YAML refuses.
        content = _SURROGATE_PAIR.sub(_joined_surrogates, content)
    events = yaml.parse(content, Loader=yaml.CSafeLoader)
    source = functools.cache(lambda: source_lines(content))
    try:
        starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
        documents = [_Builder(events, source).document() for _ in starts]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        assert mark is not None
        lines = content.splitlines()
        hint = " Indent with spaces, not tabs." if b"\t" in b"".join(lines[mark.line : mark.line + 1]) else ""
        if "mapping values" in str(error.problem):
            hint = " Check the indentation, and put text that contains ': ' in quotes or in a '|' block."
        elif "alias" in str(error.context) or "cannot start any token" in str(error.problem):
            hint = hint or " Put text that starts with *, @, % or ` in quotes, and leave out Markdown fences."
        if b"\xc2\xa0" in b"".join(lines[max(mark.line - 1, 0) : mark.line + 1]):
            hint = " There is a no-break space here, which YAML does not take for a space."
        problem = " ".join(filter(None, (error.problem, error.context)))
        raise UnreadableFile(f"not valid YAML: {problem}.{hint}", mark.line + 1, mark.column + 1) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise UnreadableFile(f"not valid YAML: {error.reason}. Save the file as UTF-8 text.", line) from None
    return [document for document in documents if document.value is not None]


def _joined_surrogates(match: re.Match[bytes]) -> bytes:
    return match[0] if match[0] == b"\\\\" else str(json.loads(b'"' + match[0] + b'"')).encode()


class _Builder:
    def __init__(self, events: Iterator[Any], source: Callable[[], list[str]]) -> None:
        self._events = events
        self._source = source
        self._warnings: list[tuple[int, str]] = []
        self._places: dict[FieldPath, Place] = {}
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # value, number of values, height
        self._values = 0
        self._deepest = 0

    def document(self) -> Document:
        first = next(self._events)
        self._note((), first, first)
        return Document(self._value(first, ()), self._places, self._warnings)

    def _value(self, event: Any, path: FieldPath) -> Any:
        values_before, deepest_before = self._values, self._deepest
        self._deepest = 0
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _refusal(
                    f"there is no anchor '{event.anchor}' above; put text that starts with * in quotes", event
                )
            value, count, height = self._anchors[event.anchor]
            self._count(count, len(path) + height, event)
        else:
            if event.tag not in (None, "!") and not event.tag.startswith("tag:yaml.org,2002:"):
                raise _refusal(f"the tag {event.tag} has no meaning here; put text that starts with ! in quotes", event)
            self._count(1, len(path), event)
            if isinstance(event, yaml.ScalarEvent):
                value = _scalar(event)
                if path[-4:-3] == ("tasks",) and path[-1] in ("code", "when"):
                    self._warnings += lost_code(event, self._source())
            elif isinstance(event, yaml.SequenceStartEvent):
                value = self._sequence(path)
            else:
                value = self._mapping(path)
            if event.anchor:
                self._anchors[event.anchor] = (value, self._values - values_before, self._deepest - len(path))
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _sequence(self, path: FieldPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._note((*path, len(items)), event, event)
            items.append(self._value(event, (*path, len(items))))
        return items

    def _mapping(self, path: FieldPath) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise _refusal('a key must be text. Put a template in quotes: "{{event.data.id}}"', key)
            if key.value in entries:
                first = self._places[(*path, key.value)].line
                raise _refusal(f"the key '{key.value}' is already set on line {first}", key)
            event = next(self._events)
            self._note((*path, key.value), key, event)
            value = self._value(event, (*path, key.value))
            if key.value != "<<" or key.style:
                entries[key.value] = value
                continue
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    raise _refusal("<< merges maps only", key)
                inherited = parent | inherited
        return inherited | entries if inherited else entries

    def _note(self, path: FieldPath, key: Any, value: Any) -> None:
        text_line = value.start_mark.line + 2 if getattr(value, "style", None) == "|" else None
        self._places[path] = Place(key.start_mark.line + 1, key.start_mark.column + 1, text_line)

    def _count(self, values: int, depth: int, event: Any) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _refusal(f"the file is nested more than {MAX_DEPTH} levels deep", event)
        if self._values > MAX_VALUES:
            raise _refusal(f"the file has more than {MAX_VALUES:,} values once its aliases are expanded", event)


def _scalar(event: Any) -> Any:
    text = event.value
    if event.tag in ("!", "tag:yaml.org,2002:str") or (event.style and event.tag is None):
        return text
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return exact_int(text)
    return exact_float(text) if _FLOAT.fullmatch(text) else text


def _refusal(message: str, event: Any) -> UnreadableFile:
    return UnreadableFile(message, event.start_mark.line + 1, event.start_mark.column + 1)
