"""Folds the changes of one table into their net effect, which a few statements can write."""

from collections.abc import Iterable
from typing import NamedTuple

from flowgen.api import Payload, PermanentError
from flowgen.tasks.postgres.changes import Change, Row, Table
from flowgen.tasks.postgres.mirror_edits import edited_copy, edited_row, key_was_edited
from flowgen.tasks.postgres.mirror_target import Target

Key = tuple[str | None, ...]


class Arrival(NamedTuple):
    change: Change
    payload: Payload  # what the tasks above have made of it


class Partial(NamedTuple):
    """A row whose other columns are to come from a row that the mirror holds."""

    values: Row
    origin: Key
    # In case the mirror does not hold it: what the server sent of the row before, and did not send of the new one.
    old: Row
    left_out: list[str]


class Effect:
    """To be written in the order of its attributes. All of its changes name their rows by the same columns."""

    def __init__(self, key: tuple[str, ...]) -> None:
        self.key = key
        self.empties = False
        self.copies: list[tuple[tuple[str, ...], bytes | list[Row]]] = []
        self.vacant: set[Key] = set()  # under REPLICA IDENTITY FULL, keys that the mirror must not hold yet
        self.gone: set[Key] = set()
        self.rows: dict[Key, Row | Partial] = {}

    def key_in(self, old: Row, table: Table) -> Key:
        try:
            return tuple([old[name] for name in self.key])
        except KeyError as missing:
            raise PermanentError(
                f"the old key in a change of {table.schema}.{table.name} does not have the column {missing}. Give the "
                "table, its partitions and its mirror the same key, and then raise reset_generation"
            ) from None

    def delete(self, key: Key) -> Row | Partial | None:
        self.gone.add(key)
        return self.rows.pop(key, None)

    def put(self, change: Change, sent: Row, values: Row) -> None:
        """For an insert or an update. `sent` is the server's new row, and `values` what the flow has made of it."""
        table, old = change.table, change.old()
        is_whole = len(sent) == len(table.columns)
        old_key = None if old is None else self.key_in(old, table)
        if not is_whole and old is not None:  # a key can be a large value too
            unchanged_key = {name: old[name] for name in self.key if name not in sent}
            sent, values = sent | unchanged_key, values | unchanged_key
        key = tuple([sent[name] for name in self.key])
        if values is not sent and tuple([values.get(name) for name in self.key]) != key:
            raise key_was_edited(self.key)
        before = old_key or key
        if is_identified_in_full(table) and (before != key or change.operation == "insert"):
            if key in self.rows:
                raise key_is_taken(table, self.key, key)
            if key not in self.gone:
                self.vacant.add(key)
        was_gone = before in self.gone
        earlier = self.delete(before)
        self.gone.add(key)
        if is_whole:
            self.rows[key] = values
        elif isinstance(earlier, Partial):
            self.rows[key] = earlier._replace(values=earlier.values | values)
        elif earlier is not None:
            self.rows[key] = earlier | values
        else:
            left_out = [name for name in table.columns if name not in sent]
            self.rows[key] = Partial(values, () if was_gone else before, old or {}, left_out)


def fold(arrivals: Iterable[Arrival], target: Target, copy_lsn: int | None) -> list[Effect]:
    """`copy_lsn` is that of the last copy that the mirror has begun."""
    primary_key = target.primary_key
    effects: list[Effect] = []
    table, key = None, primary_key
    for change, payload in arrivals:
        if change.table is not table:
            table = change.table
            key = key_of(table, primary_key)
        operation = change.operation
        # A copy replaces the table, even where the flow has filtered out the truncate before it.
        if operation == "truncate" or (operation == "copy" and change.position.lsn != copy_lsn):
            effects, copy_lsn = [Effect(key)], change.position.lsn
            effects[0].empties = True
        elif not effects or effects[-1].key != key:
            effects.append(Effect(key))
        effect = effects[-1]
        if operation == "copy":
            rows = change.content if payload is change else edited_copy(change, payload, target, key)
            effect.copies.append((table.columns, rows))
        elif operation == "delete":
            effect.delete(effect.key_in(change.old() or {}, change.table))
        elif operation != "truncate":
            sent = change.new()
            effect.put(change, sent, sent if payload is change else edited_row(change, sent, payload, target))
    return effects


def is_identified_in_full(table: Table) -> bool:
    return len(table.key) == len(table.columns)


def key_of(table: Table, primary_key: tuple[str, ...]) -> tuple[str, ...]:
    """The columns by which a change names its row."""
    if table.key and not is_identified_in_full(table):
        return table.key
    if missing := [name for name in primary_key if name not in table.columns]:
        raise PermanentError(
            f"the mirror's primary key has the column '{missing[0]}', which {table.schema}.{table.name} does not send; "
            "give it a primary key of the source's columns"
        )
    return primary_key


def described(columns: tuple[str, ...], key: Key) -> str:
    return f"({', '.join(columns)})=({', '.join(str(text)[:100] for text in key)})"


def key_is_taken(table: Table, columns: tuple[str, ...], key: Key) -> PermanentError:
    return PermanentError(
        f"a second row of {table.schema}.{table.name} has the key {described(columns, key)}. If the flow filtered out "
        "the first one's delete, delete that row from the mirror. Otherwise the mirror's primary key must be one that "
        "the source keeps unique at every step, which a deferrable key is not"
    )
