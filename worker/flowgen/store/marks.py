"""The mark with which a Flow's workers say that the state of an identity is that Flow's."""

import orjson

from flowgen.store.interface import Entry

MARK = "flow"  # among the leases
_FORMAT_VERSION = 1


def mark_of(uid: str) -> bytes:
    return orjson.dumps({"version": _FORMAT_VERSION, "uid": uid})


def uid_in(mark: Entry | None) -> str | None:
    return orjson.loads(mark.value).get("uid") if mark else None
