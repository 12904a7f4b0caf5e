"""Puts event text into an SQL-like statement, where it can only ever be a value.

The statement is first read with a stand-in for each value, which shows whether the value is in quotes, in a comment or
bare. It is read again once the values are in, and refused unless every quote and comment is still where it was.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import NamedTuple

from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.templates import Template

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
_PLAIN = re.compile(rf"-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|[A-Za-z_]\w*|{_DATE}(?:T{_TIME})?|{_TIME}", re.ASCII)
_NUMBER_OR_BOOLEAN = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false", re.ASCII)
_UNFIT_FOR_COMMENT = re.compile(r"[^\w .:@+-]", re.ASCII)
_UNFINISHED_ESCAPE = re.compile(
    r"(?<!\\)(?:\\\\)*\\(?:[xX][0-9a-fA-F]?|u[0-9a-fA-F]{0,3}|U[0-9a-fA-F]{0,7}|[0-7]{1,2})?\Z"
)
_STAND_IN = "_"


@dataclass(frozen=True)
class Quote:
    """A kind of literal or quoted name.

    `opening` is a regular expression with no capturing group, and `closing` is plain text. `escape` returns a value as
    it is written between them, or raises ValueError with the rest of a sentence about it. A raw literal has no
    `escape`: it takes a value as it is, unless that would end the literal.
    """

    opening: str
    closing: str
    escape: Callable[[str], str] | None
    backslash: bool = False  # a backslash keeps the next character from closing it
    doubling: bool = False  # `closing` written twice stands for itself


@dataclass(frozen=True)
class Comment:
    """`opening` and `closing` are plain text. With no `closing`, it runs to the end of the line."""

    opening: str
    closing: str | None = None
    nests: bool = False


def backslashed(characters: str) -> Callable[[str], str]:
    """An `escape` that puts a backslash before these characters and itself, and spells out line breaks and tabs."""
    table = {character: f"\\{character}" for character in f"\\{characters}"}
    translation = str.maketrans(table | {"\n": r"\n", "\r": r"\r", "\t": r"\t"})
    return lambda text: text.translate(translation)


def doubled(closing: str) -> Callable[[str], str]:
    return lambda text: text.replace(closing, closing * 2)


class _Span(NamedTuple):
    kind: Quote | Comment
    start: int
    end: int


class Dialect:
    """Where several kinds could open at one place, the first wins: list triple quotes before single ones.

    Without `bare_words`, only a number or a boolean may stand outside quotes.
    """

    def __init__(self, *kinds: Quote | Comment, bare_words: bool = True) -> None:
        self.bare_words = bare_words
        self._kinds = kinds
        openings = (kind.opening if isinstance(kind, Quote) else re.escape(kind.opening) for kind in kinds)
        self._opening = re.compile("|".join(f"({opening})" for opening in openings))
        self._marks = [_marks_inside(kind) for kind in kinds]

    def spans(self, text: str) -> Iterator[_Span]:
        """The quotes and comments of a text. One that is never closed ends past the text's end."""
        position = 0
        while opening := self._opening.search(text, position):
            index = (opening.lastindex or 1) - 1
            depth, position = 1, len(text) + 1
            for mark in self._marks[index].finditer(text, opening.end()):
                depth += {"close": -1, "open": 1, None: 0}[mark.lastgroup]
                if depth == 0:
                    position = mark.end()
                    break
            yield _Span(self._kinds[index], opening.start(), position)

    def code(self, text: str) -> str:
        """The text with a space in place of each quote and comment, for finding keywords and parameters."""
        edges = [0, *(edge for span in self.spans(text) for edge in (span.start, span.end)), len(text)]
        return " ".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _marks_inside(kind: Quote | Comment) -> re.Pattern[str]:
    closing = r"[\r\n]" if kind.closing is None else re.escape(kind.closing)
    if isinstance(kind, Comment):
        others = [f"(?P<open>{re.escape(kind.opening)})"] * kind.nests
    else:
        others = [r"\\."] * kind.backslash + [closing * 2] * kind.doubling
    return re.compile("|".join([*others, f"(?P<close>{closing})"]), re.DOTALL)


class Statement:
    """A template for one statement. `env` values, triple braces and a placeholder that is the whole field are raw."""

    def __init__(self, source: str, field: str, dialect: Dialect, env: Mapping[str, str] = os.environ) -> None:
        self._template = Template(source, field, env=env)
        self._dialect = dialect

    @property
    def constant(self) -> str | None:
        """The statement, when no event can change it."""
        return self._template.constant

    def text(self, event: Event | None) -> str:
        pieces = self._template.pieces(event)
        if len(pieces) == 1:
            return pieces[0]
        own, values = pieces[::2], pieces[1::2]
        outline = _STAND_IN.join(own)
        spans = list(self._dialect.spans(outline))
        places = [end - 1 for end in accumulate(len(text) + 1 for text in own[:-1])]
        for index, span in enumerate(_spans_around(places, spans)):
            try:
                if not (span or self._dialect.bare_words or _NUMBER_OR_BOOLEAN.fullmatch(values[index])):
                    raise ValueError(
                        "is not in quotes, where only a number or a boolean may stand. Pass it in `parameters`, or put "
                        "the placeholder in quotes: single ones for a value, and double ones for a name"
                    )
                values[index] = _written(values[index], span, own[index], places[index])
            except ValueError as refusal:
                raise self._refused(index, str(refusal)) from None
        pieces[1::2] = values
        statement = "".join(pieces)
        for expected, found in zip_longest(_moved(spans, places, values), self._dialect.spans(statement)):
            if expected != found:
                raise self._refused(
                    _culprit(pieces, expected, found),
                    "would move the start or end of a quote or comment. Put it inside ordinary quotes",
                )
        return statement

    def _refused(self, index: int, reason: str) -> PermanentError:
        return PermanentError(f"{self._template.field}: {self._template.value_name(index)} {reason}")


def _spans_around(places: Sequence[int], spans: Sequence[_Span]) -> Iterator[_Span | None]:
    remaining = iter(spans)
    span = next(remaining, None)
    for place in places:
        while span and span.end <= place:
            span = next(remaining, None)
        yield span if span and span.start <= place else None


def _written(value: str, span: _Span | None, before: str, place: int) -> str:
    if span is None:
        if not _PLAIN.fullmatch(value):
            raise ValueError(
                f"is {'not in' if value else 'empty or null, and not in'} quotes, where only a number, boolean, plain "
                "name or ISO date or time may stand. Put the placeholder in quotes"
            )
        # Two minus signs in a row would start a comment.
        return f" {value}" if value[0] == "-" and before.endswith("-") else value
    if isinstance(span.kind, Comment):
        return _UNFIT_FOR_COMMENT.sub("?", value)
    if span.kind.escape is None:
        return value
    if span.kind.backslash and _UNFINISHED_ESCAPE.search(before, max(0, len(before) - (place - span.start))):
        raise ValueError("follows a backslash, which would change its meaning")
    return span.kind.escape(value)


def _moved(spans: Sequence[_Span], places: Sequence[int], values: Sequence[str]) -> Iterator[_Span]:
    """Where the spans of the outline belong once the values have replaced their stand-ins."""
    passed = growth = 0

    def move(edge: int) -> int:
        nonlocal passed, growth
        while passed < len(places) and places[passed] < edge:
            growth += len(values[passed]) - 1
            passed += 1
        return edge + growth

    return (_Span(span.kind, move(span.start), move(span.end)) for span in spans)


def _culprit(pieces: Sequence[str], expected: _Span | None, found: _Span | None) -> int:
    """The last value that starts at or before the place where two readings of a statement part."""
    if expected and found and expected.start == found.start and expected.kind == found.kind:
        parting = min(expected.end, found.end) - 1
    else:
        parting = min(span.start for span in (expected, found) if span)
    starts = list(accumulate(map(len, pieces)))[:-1:2]
    return max(0, sum(start <= parting for start in starts) - 1)


def quoted(name: str) -> str:
    """An identifier of standard SQL."""
    return '"' + name.replace('"', '""') + '"'
