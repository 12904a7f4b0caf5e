"""PostgreSQL's SQL as text: how it quotes, and where event values may go in a query or a table's name."""

import functools
import re
from collections.abc import Iterable

from flowgen.api import Event, PermanentError, Template
from flowgen.events.statements import Comment, Dialect, Quote, Statement, backslashed, doubled, quoted

_LONGEST_NAME_BYTES = 63  # the server would cut a longer name short, and so find another table
_MOST_TAGS = 32  # an event's text may look like any number of them
_NOT_IN_A_WORD = r"(?<![\w$\x80-\U0010ffff])"
_DOLLAR_TAG = r"\$(?:[A-Za-z_\x80-\U0010ffff][\w\x80-\U0010ffff]*)?\$"
_DOLLAR_TAGS = re.compile(f"(?=({_DOLLAR_TAG}))")
_CONTINUED = re.compile(r"(?:\s|--[^\r\n]*[\r\n])+'")
_FIRST_WORD = re.compile(r"[\s(;]*(\w*)")
_SECOND_STATEMENT = re.compile(r"[^\s;]\s*;[\s;]*[^\s;]")
_ESCAPE_STRING = Quote(f"{_NOT_IN_A_WORD}[eE]'", "'", backslashed("'"), backslash=True, doubling=True)


def listed(names: Iterable[str], prefix: str = "") -> str:
    return ", ".join(prefix + quoted(name) for name in names)


def _refused_in_dollar_quotes(value: str) -> str:
    raise ValueError("is between dollar quotes, whose text is often code. Pass it in `parameters`")


def _unicode_escaped(closing: str, value: str) -> str:
    return value.replace("\\", "\\\\").replace(closing, closing * 2)


def dialect_of(text: str) -> Dialect:
    """A dollar quote ends with the tag that opened it, so each tag of the text is a kind of quote."""
    return _dialect(frozenset(list(dict.fromkeys(_DOLLAR_TAGS.findall(text)))[:_MOST_TAGS]))


@functools.lru_cache(maxsize=16)
def _dialect(tags: frozenset[str]) -> Dialect:
    return Dialect(
        _ESCAPE_STRING,
        *(
            Quote(f"{_NOT_IN_A_WORD}[uU]&{mark}", mark, functools.partial(_unicode_escaped, mark), doubling=True)
            for mark in "'\""
        ),
        *(Quote(mark, mark, doubled(mark), doubling=True) for mark in "'\""),
        *(Quote(_NOT_IN_A_WORD + re.escape(tag), tag, _refused_in_dollar_quotes) for tag in tags),
        # Any other tag, such as one that a variable brings in, is never taken to close.
        Quote(_NOT_IN_A_WORD + _DOLLAR_TAG, "\0", _refused_in_dollar_quotes),
        Comment("--"),
        Comment("/*", "*/", nests=True),
        bare_words=False,  # or the text `id` would turn `WHERE id = {{event.data.id}}` into every row
    )


def code_of(query: str) -> str:
    """The query without its quotes and comments."""
    return dialect_of(query).code(query)


def first_word(query: str) -> str:
    """In lower case. Raises unless the text is one statement."""
    code = code_of(query)
    if "\0" in query:
        raise PermanentError("a query cannot hold a NUL character")
    if _SECOND_STATEMENT.search(code):
        raise PermanentError("a query is one statement. Join several with WITH, or use a task for each")
    if not (found := _FIRST_WORD.match(code)) or not found[1]:
        raise PermanentError("the query has no statement")
    return found[1].lower()


def query_template(source: str) -> Statement:
    dialect = dialect_of(source)
    # After a line break, '...' continues an E'...' and so takes backslashes, though it does not look as if it did.
    if "{{" in source and any(
        span.kind is _ESCAPE_STRING and _CONTINUED.match(source, span.end) for span in dialect.spans(source)
    ):
        raise PermanentError("a query with placeholders cannot continue an E'...' string; join its parts with ||")
    return Statement(source, "query", dialect)


class TableName:
    """A template for `name` or `schema.name`. A dot in an event's value is part of a name, unless it is the whole."""

    def __init__(self, source: str) -> None:
        self._template = Template(source, "table")
        constant = self._template.constant
        self._constant = None if constant is None else self.checked(constant.split("."))

    def parts(self, event: Event) -> tuple[str, ...]:
        if self._constant:
            return self._constant
        parts = [""]
        for index, piece in enumerate(self._template.pieces(event)):
            first, *others = [piece] if index % 2 else piece.split(".")
            parts[-1] += first
            parts += others
        return self.checked(parts)

    @staticmethod
    def checked(parts: list[str]) -> tuple[str, ...]:
        if len(parts) > 2 or not all(
            0 < len(part.encode()) <= _LONGEST_NAME_BYTES and "\0" not in part for part in parts
        ):
            raise PermanentError(
                f"table: {'.'.join(parts)[:200]!r} is not `name` or `schema.name`, each of 1 to {_LONGEST_NAME_BYTES} "
                "bytes and with no NUL"
            )
        return tuple(parts)
