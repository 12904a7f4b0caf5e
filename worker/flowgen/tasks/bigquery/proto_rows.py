"""Encodes rows as protobuf messages of a type that is built from the table's columns."""

import functools
import re
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from google.protobuf import descriptor_pool, message_factory, wrappers_pb2
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto

from flowgen.errors import PermanentError, did_you_mean
from flowgen.events.values import Misfit, type_name
from flowgen.tasks.bigquery import changes, values
from flowgen.tasks.bigquery.config import BigqueryStorageWriteConfig

Column = dict[str, Any]

MAX_ROW_BYTES = 19_000_000  # a request holds 20 MB, with the schema
# The key of Google's `column_name` field option (number 454943157), which its Python package leaves out.
_COLUMN_NAME_OPTION = b"\xaa\x9b\xbc\xc7\x0d"


class _BadValue(Exception):
    def __init__(self, path: str, reason: str) -> None:
        self.path = path
        self.reason = reason


class _Slot(NamedTuple):
    column: str
    field: str
    repeated: bool
    convert: values.Convert


class Row(NamedTuple):
    content: bytes
    change: changes.Change | None  # unless it has no whole primary key to be compared by


class RowEncoder:
    """`warn` is given each kind of loss that the config allows, whenever it happens."""

    def __init__(
        self,
        columns: list[Column],
        primary_key: list[str],
        config: BigqueryStorageWriteConfig,
        warn: Callable[[str], None],
        sequenced: bool = False,
    ) -> None:
        self.columns = columns
        self.primary_key = primary_key
        self._config = config
        self._warn = warn
        self._sequenced = sequenced
        self._fixed = {"_CHANGE_TYPE": config.change_type.upper()} if config.change_type else {}
        self.descriptor = DescriptorProto(name="Row")
        self._convert = self._record(columns, self.descriptor, "")
        fields = {
            column["name"].lower(): field.name for column, field in zip(columns, self.descriptor.field, strict=True)
        }
        self._key_fields = [fields[name.lower()] for name in primary_key] if config.change_type else []
        for name in [*self._fixed, *[changes.SEQUENCE] * sequenced]:
            _add_field(self.descriptor, name, set()).type = FieldDescriptorProto.TYPE_STRING
        pool = descriptor_pool.DescriptorPool()
        pool.Add(FileDescriptorProto(name="row.proto", message_type=[self.descriptor]))
        self._message = message_factory.GetMessageClass(pool.FindMessageTypeByName("Row"))

    def suited_to(self, rows: list[dict[str, Any]]) -> "RowEncoder":
        """Only rows that have sequence numbers are sent with a field for them."""
        has_numbers = self._config.change_type and any(changes.sequence_of(row) is not None for row in rows)
        return self._with_sequence if has_numbers else self

    @functools.cached_property
    def _with_sequence(self) -> "RowEncoder":
        return RowEncoder(self.columns, self.primary_key, self._config, self._warn, sequenced=True)

    def encode(self, rows: list[dict[str, Any]]) -> list[Row]:
        encoded = []
        for index, row in enumerate(rows):
            try:
                fields = self._sequenced_fields(row) if self._sequenced else self._convert(row)
            except _BadValue as bad:
                raise PermanentError(f"row {index}: '{bad.path}' {bad.reason}") from None
            content = self._message(**fields, **self._fixed).SerializeToString()
            if len(content) > MAX_ROW_BYTES:
                raise PermanentError(f"row {index} has {len(content):,} bytes, and the limit is {MAX_ROW_BYTES:,}")
            encoded.append(Row(content, self._change(fields) if self._key_fields else None))
        return encoded

    def _sequenced_fields(self, row: dict[str, Any]) -> dict[str, Any]:
        try:
            number = changes.as_sequence(changes.sequence_of(row))
        except ValueError as refusal:
            raise _BadValue(changes.SEQUENCE, str(refusal)) from None
        cells = {key: value for key, value in row.items() if key.upper() != changes.SEQUENCE}
        fields: dict[str, Any] = self._convert(cells)
        return fields | {changes.SEQUENCE: number}

    def _change(self, fields: dict[str, Any]) -> changes.Change | None:
        key = tuple(map(fields.get, self._key_fields))
        # A missing part may get a default that differs for each row.
        is_whole = all(part is not None and isinstance(part, Hashable) for part in key)
        return changes.Change(key, fields.get(changes.SEQUENCE, "0")) if is_whole else None

    def _record(self, columns: list[Column], message: DescriptorProto, path: str) -> values.Convert:
        taken = {column["name"].lower() for column in columns}
        slots = {column["name"]: self._slot(column, message, path, taken) for column in columns}
        in_any_case = {name.lower(): slot for name, slot in slots.items()}
        needed = [slots[column["name"]] for column in columns if self._is_needed(column)]

        def convert(record: Any) -> dict[str, Any]:
            if type(record) is not dict:
                raise ValueError(f"is {type_name(record)}, and a RECORD needs an object")
            fields: dict[str, Any] = {}
            for key, value in record.items():
                if value is None:
                    continue
                slot = slots.get(key) or in_any_case.get(key.lower())
                if slot is None:
                    self._unknown(
                        path + key, did_you_mean(key, slots) if not self._config.ignore_unknown_fields else ""
                    )
                elif slot.field in fields:
                    raise _BadValue(path + slot.column, "is given twice, in different case")
                else:
                    try:
                        fields[slot.field] = _array(value, slot.convert) if slot.repeated else slot.convert(value)
                    except (ValueError, Misfit) as refusal:
                        raise _BadValue(path + key, str(refusal)) from None
            for slot in needed:
                if slot.field not in fields:
                    raise _BadValue(path + slot.column, "is null or missing, and its column is REQUIRED")
            return fields

        return convert

    def _slot(self, column: Column, message: DescriptorProto, path: str, taken: set[str]) -> _Slot:
        name, repeated = column["name"], column.get("mode") == "REPEATED"
        field = _add_field(message, name, taken)
        if repeated:
            field.label = FieldDescriptorProto.LABEL_REPEATED
        children = column.get("fields")
        if column["type"] == "RANGE":
            children = [{"name": end, **column["rangeElementType"]} for end in ("start", "end")]
        if children:
            nested = message.nested_type.add(name=_unused(f"Record__{field.number}", taken))
            field.type, field.type_name = FieldDescriptorProto.TYPE_MESSAGE, nested.name
            convert = self._record(children, nested, f"{path}{name}.")
        else:
            warning = f"Times in '{path}{name}' are cut to the microsecond, which is all that BigQuery keeps"
            field.type, convert = values.converter(column, lambda: self._warn(warning))
        return _Slot(name, field.name, repeated, convert)

    def _is_needed(self, column: Column) -> bool:
        has_default = self._config.use_column_defaults and "defaultValueExpression" in column
        return column.get("mode") == "REQUIRED" and not has_default and self._config.change_type != "delete"

    def _unknown(self, path: str, suggestion: str) -> None:
        if not self._config.ignore_unknown_fields:
            if path.upper() == changes.SEQUENCE:
                raise _BadValue(path, "needs change_type")
            raise _BadValue(path, f"has no column. Add one, or set ignore_unknown_fields.{suggestion}")
        self._warn(f"'{path}' has no column and is left out")


def _add_field(message: DescriptorProto, column: str, taken: set[str]) -> FieldDescriptorProto:
    number = len(message.field) + 1
    field = message.field.add(name=column, number=number, label=FieldDescriptorProto.LABEL_OPTIONAL)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", column):
        field.name = _unused(f"column__{number}", taken)
        length_and_text = wrappers_pb2.StringValue(value=column).SerializeToString()[1:]
        field.options.MergeFromString(_COLUMN_NAME_OPTION + length_and_text)
    field.json_name = field.name  # protobuf would give user_id and userId the same one, and refuse that
    return field


def _unused(name: str, taken: set[str]) -> str:
    while name.lower() in taken:
        name += "_"
    return name


def _array(items: Any, convert: values.Convert) -> list[Any]:
    if type(items) is not list:
        raise ValueError(f"is {type_name(items)}, and a REPEATED column needs an array")
    if None in items:
        raise ValueError("has a null item, which an array in BigQuery cannot hold")
    return [convert(item) for item in items]
