"""Data on its way into and out of a user's function. pyarrow, pandas and Polars are imported only if it uses them."""

import contextlib
import dataclasses
import datetime
import pickle
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import orjson

from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.payloads import Arrow, Avro, Bytes, Json, Payload, Text

_MAY_BE_TOO_DEEP = 2 * json_codec.MAX_DEPTH


def own_copy(payload: Payload) -> Any:
    if isinstance(payload, Bytes):
        return payload.view() if type(payload) is Text else payload.content
    if isinstance(payload, Arrow | Avro):  # by way of JSON text, a decimal would become a float
        return pickle.loads(pickle.dumps(payload.view()))
    return json_codec.loads(payload.json())


def payload_of(value: Any, arrived: Payload) -> Payload:
    """It shares nothing that the function could go on to change."""
    if type(value) is not dict:
        if isinstance(value, bytes | bytearray | memoryview):
            return Bytes(bytes(value))
        if hasattr(type(value), "__arrow_c_stream__") or _is_lazy_frame(value):
            from flowgen.tasks.python.tables import batch_of

            return Arrow(batch_of(value.collect() if _is_lazy_frame(value) else value, arrived))
    return Json(text=json_of(value))


def json_of(value: Any, what: str = "the result") -> bytes:
    try:
        text = orjson.dumps(value)
    except orjson.JSONEncodeError:
        text = _json_of_other_types(value, what)
    if len(text) > _MAY_BE_TOO_DEEP and text.count(b"[") + text.count(b"{") > json_codec.MAX_DEPTH:
        json_codec.check(text)
    return bytes(memoryview(text))  # without orjson's spare room


def _is_lazy_frame(value: Any) -> bool:
    return (polars := sys.modules.get("polars")) is not None and isinstance(value, polars.LazyFrame)


def _json_of_other_types(value: Any, what: str) -> bytes:
    with contextlib.suppress(orjson.JSONEncodeError):
        return orjson.dumps(value, _plain, orjson.OPT_NON_STR_KEYS)
    try:
        return orjson.dumps(_rewritten(value), lambda other: _rewritten(_plain(other)), orjson.OPT_NON_STR_KEYS)
    except RecursionError:
        cause = "it holds itself, or is nested too deeply"
    except orjson.JSONEncodeError as error:
        cause = str(error).replace("Type is not JSON serializable: ", "it holds a value of type ")
    except TypeError as error:
        cause = str(error)
    raise PermanentError(f"{what} cannot be written as JSON: {cause}")


def _rewritten(value: Any) -> Any:
    """Without the keys and long integers that orjson refuses, and never offers to `_plain`."""
    if isinstance(value, dict):
        return {_key(key): _rewritten(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rewritten(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value) if not field.name.startswith("_"))
        return {name: _rewritten(getattr(value, name)) for name in names}
    return Decimal(value) if type(value) is int and value.bit_length() > 63 else value


def _key(key: Any) -> str:
    if isinstance(key, str):
        return key
    with contextlib.suppress(orjson.JSONEncodeError):
        if (text := orjson.dumps(_rewritten(key), _plain))[:1] not in b"[{":
            return str(orjson.loads(text)) if text.startswith(b'"') else text.decode()
    raise TypeError(f"it has a key of type {type(key).__name__}")


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return orjson.Fragment(json_codec.dumps(value))
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, datetime.date):  # a subclass, such as pandas's Timestamp
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return _duration(value // datetime.timedelta(microseconds=1) * 1000 + getattr(value, "nanoseconds", 0))
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        if value.dtype.kind not in "Mm":
            return value.tolist()
        # `tolist` would make a bare number of a time in nanoseconds.
        if value.ndim:
            return list(value)
        if numpy.isnat(value):
            return None
        return str(value) if value.dtype.kind == "M" else _duration(int(value.astype("m8[ns]").astype("i8")))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple):  # a named one
        return list(value)
    if (pydantic := sys.modules.get("pydantic")) and isinstance(value, pydantic.BaseModel):
        return value.model_dump(mode="json")
    raise TypeError


def _duration(nanoseconds: int) -> str:
    """As in a table's rows."""
    from flowgen.events.values import Temporal, iso

    return iso(Temporal(kind="duration", count=nanoseconds, unit="ns"))
