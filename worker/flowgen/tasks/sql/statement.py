"""Checks the text of a query. It is parsed, and never bound or run."""

import json
from collections.abc import Iterator
from typing import Any

import duckdb

from flowgen.tasks.sql.sandbox import Mistake, mistake_of, open_database

# Other table functions may change the database, such as enable_logging, or run SQL that they get as text.
_ALLOWED = ("generate_series", "json_each", "json_tree", "range", "repeat", "repeat_row", "unnest")
_ONLY_SELECT = "a query is one SELECT statement, and can change nothing"


def mistake_in(query: str, parameters: int) -> Mistake | None:
    if "\0" in query:
        return Mistake("a NUL character cannot be part of a query")
    with open_database() as database:
        try:
            statements = database.extract_statements(query)
            [(parsed,)] = database.execute("SELECT json_serialize_sql($1::VARCHAR)", [query]).fetchall()
        except duckdb.Error as error:
            return mistake_of(error)
    if len(statements) != 1:
        return Mistake(f"{_ONLY_SELECT}; join several steps with WITH" if statements else "the query is empty")
    try:
        tree = json.loads(parsed)
    except RecursionError:
        return Mistake("the query is nested too deeply")
    if statements[0].type != duckdb.StatementType.SELECT or tree["error"]:
        hint = "; a PIVOT must list its values, as in ON year IN (2025, 2026)" if "pivot" in query.lower() else ""
        return Mistake(_ONLY_SELECT + hint)
    return next(_refusals(tree, query), None) or _parameter_mistake(set(statements[0].named_parameters), parameters)


def without_semicolons(query: str) -> str:
    """One statement, in a form that can be a subquery."""
    text = bytearray(query.encode())
    for start, _ in duckdb.tokenize(query):
        if text[start : start + 1] == b";":
            text[start] = ord(" ")
    return text.decode()


def _refusals(tree: Any, query: str) -> Iterator[Mistake]:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, list):
            waiting += node
        elif isinstance(node, dict):
            waiting += node.values()
            kind = str(node.get("type"))
            if kind.endswith("_QUERY_NODE"):  # an INSERT, say, inside WITH
                yield Mistake(_ONLY_SELECT)
            elif kind == "TABLE_FUNCTION" and (name := node["function"]["function_name"]).lower() not in _ALLOWED:
                cause = (
                    f"{name}() is not available. A query reads `event`, the files named in `tables`, and the table "
                    f"functions {', '.join(_ALLOWED)}"
                )
                yield Mistake(cause, query.encode().count(b"\n", 0, node["query_location"]) + 1)


def _parameter_mistake(used: set[str], given: int) -> Mistake | None:
    if named := sorted(name for name in used if not name.isdecimal()):
        return Mistake(f"parameters are numbered, so write $1, $2 and so on in place of ${named[0]}")
    numbers = set(map(int, used))
    if max(numbers, default=0) > given:
        return Mistake(f"the query uses ${max(numbers)}, but `parameters` has {given}")
    if unused := set(range(1, given + 1)) - numbers:
        return Mistake(f"`parameters` has {given}, but the query does not use ${min(unused)}; inside quotes it is text")
    return None
