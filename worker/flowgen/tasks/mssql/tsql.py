"""T-SQL as text: how it quotes, and the calls that carry a query and its parameters to the server."""

import re
from collections.abc import Iterator, Sequence

from flowgen.events.statements import Comment, Dialect, Quote, doubled

_LINE_CONTINUATION = re.compile(r"\\(\r?\n)")
_WRITE = re.compile(r"\s*(?:insert|update|delete|merge)\b", re.IGNORECASE)
_GIVES_ROWS = re.compile(r"\b(?:select|output|exec|execute|fetch|receive|dbcc)\b", re.IGNORECASE)
_ROW_COUNT = re.compile(r"(?<![\w@#])(?:(top)\s*(?=\()|offset\b|fetch\s+(?:first|next)\b)", re.IGNORECASE)
_TERM = re.compile(r"\s*(?:@p([1-9]\d{0,3})(?![\w@#$])|[()*/%+-])", re.IGNORECASE)
_ROWS = re.compile(r"\s*rows?\b", re.IGNORECASE)
_PERCENT = re.compile(r"\s*percent\b", re.IGNORECASE)
_LONGEST_SHORT_TEXT_BYTES = 8000


def _escaped(text: str) -> str:
    # The server drops a backslash and the line break after it, so it is given a spare pair to drop.
    return _LINE_CONTINUATION.sub(r"\\\\\1\1", text.replace("'", "''"))


DIALECT = Dialect(
    Quote("'", "'", _escaped, doubling=True),
    Quote('"', '"', doubled('"'), doubling=True),
    Quote(r"\[", "]", doubled("]"), doubling=True),
    Comment("--"),
    Comment("/*", "*/", nests=True),
)


def may_give_rows(query: str) -> bool:
    code = DIALECT.code(query)
    return not _WRITE.match(code) or bool(_GIVES_ROWS.search(code))


def with_whole_row_counts(query: str, parameter_count: int) -> str:
    """TOP, OFFSET and FETCH refuse text, so a parameter is cast there. Its other uses keep their meaning."""
    if not parameter_count:
        return query
    code = list(query)
    for span in DIALECT.spans(query):
        end = min(span.end, len(query))
        code[span.start : end] = (" " if isinstance(span.kind, Comment) else "'") * (end - span.start)
    for term in reversed(list(_counting_parameters("".join(code)))):
        if int(term[1]) <= parameter_count:
            query = f"{query[: term.start()]} CAST({query[term.start() : term.end()]} AS bigint){query[term.end() :]}"
    return query


def _counting_parameters(code: str) -> Iterator[re.Match[str]]:
    """Only in counts that are made of parameters alone: beside a number, the server converts them by itself."""
    for clause in _ROW_COUNT.finditer(code):
        is_top, position, depth, terms = bool(clause[1]), clause.end(), 0, []
        while term := _TERM.match(code, position):
            terms.append(term)
            position, depth = term.end(), depth + term[0].count("(") - term[0].count(")")
            if is_top and not depth:
                break
        if not depth and (not _PERCENT.match(code, position) if is_top else _ROWS.match(code, position)):
            yield from (term for term in terms if term[1])


def executing(query: str, parameters: Sequence[str | None]) -> str:
    """The server compiles the query apart from its values, and keeps its SET options and temporary tables local."""
    values = "".join(f", {_literal(value)}" for value in parameters)
    return f"EXEC sp_executesql {_literal(query)}, {_declarations(parameters)}{values}"


def describing(query: str, parameters: Sequence[str | None]) -> str:
    return f"EXEC sp_describe_first_result_set {_literal(query)}, {_declarations(parameters)}"


def _declarations(parameters: Sequence[str | None]) -> str:
    # Two sizes only, so that the server keeps few plans for a query.
    sizes = ("max" if len(_utf16(value or "")) > _LONGEST_SHORT_TEXT_BYTES else "4000" for value in parameters)
    return _literal(", ".join(f"@p{number} nvarchar({size})" for number, size in enumerate(sizes, 1)))


def _literal(text: str | None) -> str:
    if text is None:
        return "NULL"
    # The driver would cut the call short at a NUL.
    return f"0x{_utf16(text).hex()}" if "\0" in text else f"N'{_escaped(text)}'"


def _utf16(text: str) -> bytes:
    return text.encode("utf-16-le")
