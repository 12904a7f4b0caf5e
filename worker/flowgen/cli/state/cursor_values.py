"""Turns what a user typed into a cursor that its source can read, or refuses it."""

import contextlib
from typing import Any, NamedTuple

from flowgen.api import PositionEdit
from flowgen.delivery.cursors import FORMAT_VERSION
from flowgen.errors import PermanentError, did_you_mean
from flowgen.events import json_codec
from flowgen.flows.loading import LoadedFlow
from flowgen.store.interface import Entry

_FIELDS = {"version", "epoch", "position"}
_HIGHEST_EPOCH = 2**53


class NewCursor(NamedTuple):
    position: Any
    epoch: int  # the next leader's must be higher
    text: bytes | None  # of a whole record, which is stored as it was typed

    def stored(self, epoch: int) -> bytes:
        return self.text or json_codec.dumps({"version": FORMAT_VERSION, "epoch": epoch, "position": self.position})


def new_cursor(flow: LoadedFlow, key: str, value: bytes, stored: Entry | None) -> NewCursor:
    """`value` is a whole record, a position, or some fields of a position."""
    sources = {source.name: source for source in flow.checked.sources() if source.emits}
    task, _, name = key.partition(".")
    if task not in sources:
        hint = did_you_mean(task, sources) or f" Its sources are: {', '.join(sources)}."
        raise PermanentError(f"only a source's cursor can be set, and the flow has no source '{task}'.{hint}")
    try:
        given = json_codec.loads(value)
        is_whole = isinstance(given, dict) and {"epoch", "position"} <= given.keys()
        old = _read(stored)
        record = _checked(given) if is_whole else old | {"position": _merged(old["position"], given)}
        if is_whole and record["position"] is None:  # what `get` prints of a cursor that has not moved yet
            return NewCursor(None, record["epoch"], value)
        edit = PositionEdit(name, record["position"], old["position"], flow.incarnation)
        position = sources[task].checked_position(edit)
    except (PermanentError, ValueError) as error:
        raise PermanentError(f"the cursor '{key}' was not changed: {error}") from None
    return NewCursor(position, record["epoch"], value if is_whole and position == record["position"] else None)


def _checked(record: Any) -> dict[str, Any]:
    if not isinstance(record, dict) or record.keys() != _FIELDS or record["version"] != FORMAT_VERSION:
        raise ValueError(f'a whole cursor is {{"version": {FORMAT_VERSION}, "epoch": ..., "position": ...}}')
    if type(record["epoch"]) is not int or not 0 <= record["epoch"] < _HIGHEST_EPOCH:
        raise ValueError("its epoch must be a whole number, such as 0")
    return record


def _read(stored: Entry | None) -> dict[str, Any]:
    """A damaged cursor counts as none, so that it can be replaced."""
    if stored is not None:
        with contextlib.suppress(PermanentError, ValueError):
            return _checked(json_codec.loads(stored.value))
    return {"epoch": 0, "position": None}


def _merged(old: Any, new: Any) -> Any:
    return old | new if isinstance(old, dict) and isinstance(new, dict) else new
