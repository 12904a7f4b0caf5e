"""Rows whose data a task has changed. A value that it left alone keeps PostgreSQL's own text."""

from typing import Any

from flowgen.api import Payload, PermanentError
from flowgen.events import json_codec
from flowgen.events.values import Misfit
from flowgen.tasks.postgres.changes import Change, Row
from flowgen.tasks.postgres.mirror_target import Target
from flowgen.tasks.postgres.texts import writer_of


def edited_row(change: Change, sent: Row, payload: Payload, target: Target) -> Row:
    return _merged(sent, change.view(), payload.view(), target)


def edited_copy(change: Change, payload: Payload, target: Target, key: tuple[str, ...]) -> list[Row]:
    """A task may have left out rows, or put them in another order."""
    if not isinstance(rows := payload.view(), list):
        raise PermanentError(f"the data of a copy must stay an array of rows, but is {json_codec.type_name(rows)}")

    def key_of(row: Any) -> bytes:
        return json_codec.dumps([_as_row(row).get(name) for name in key])

    originals = {key_of(seen): (sent, seen) for sent, seen in zip(change.rows(), change.view(), strict=True)}
    if any(key_of(row) not in originals for row in rows):
        raise key_was_edited(key)
    return [_merged(*originals[key_of(row)], row, target) for row in rows]


def key_was_edited(columns: tuple[str, ...]) -> PermanentError:
    return PermanentError(
        f"a task has changed or removed a row's key ({', '.join(columns)}), so later changes would not find the row; "
        "leave those columns as they are"
    )


def _merged(sent: Row, seen: dict[str, Any], edited: Any, target: Target) -> Row:
    return {
        name: sent[name] if name in seen and _is_same(value, seen[name]) else _text(name, value, target)
        for name, value in _as_row(edited).items()
    }


def _as_row(data: Any) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise PermanentError(f"a row must stay a map, but a task has made it {json_codec.type_name(data)}")
    return data


def _is_same(value: Any, other: Any) -> bool:
    """As JSON, in which true is not 1."""
    if isinstance(value, dict) and isinstance(other, dict):
        return value.keys() == other.keys() and all(_is_same(item, other[key]) for key, item in value.items())
    if isinstance(value, list) and isinstance(other, list):
        return len(value) == len(other) and all(map(_is_same, value, other))
    return bool(value == other) and isinstance(value, bool) == isinstance(other, bool)


def _text(name: str, value: Any, target: Target) -> str | None:
    if value is None or name not in target.columns:  # a column that is missing is reported before any row is written
        return None
    try:
        return writer_of(target.columns[name].type)(value)
    except Misfit as misfit:
        raise PermanentError(f"{target.sql_name}: {misfit.under(name)}") from None
