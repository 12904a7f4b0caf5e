"""Payloads that a source or another task may send to any processor."""

import json

from flowgen.api import Arrow, Avro, Bytes, Json, Payload, Text
from flowgen.events.payloads import Batch

_SCHEMA = json.dumps({"type": "record", "name": "Row", "fields": [{"name": "odd", "type": "long"}]})


def odd_payloads() -> dict[str, Payload]:
    import pyarrow

    rows = pyarrow.RecordBatch.from_pydict({"odd": [1.5, float("nan"), None], "raw": [b"\xff", b"", None]})
    facts = {"batch_size": 2, "flush_reason": "size"}
    return {
        "null": Json(None),
        "an empty map": Json({}),
        "an empty list": Json([]),
        "a list of mixed values": Json([1, "two", None, {"three": [3.5]}]),
        "a string": Json("line\r\nbreak \0 \U0001f600 {{event.id}}"),
        "huge numbers": Json.parse(b'{"odd": %d, "low": %d, "float": 1.7e308}' % (10**30, -(2**63) - 1)),
        "bytes": Bytes(b"\xff\xfe\0{"),
        "no bytes": Bytes(b""),
        "text": Text("not JSON: \u00e4".encode()),
        "Arrow": Arrow(rows),
        "Arrow with no rows": Arrow(rows.slice(0, 0)),
        "Avro": Avro(_SCHEMA, b"\x02"),
        "Avro that is cut short": Avro(_SCHEMA, b""),
        "a buffer's batch": Batch([Json({"odd": 1}), Json({"odd": 2})], facts),
        "a batch of mixed formats": Batch([Arrow(rows), Bytes(b"\xff")], facts),
    }
