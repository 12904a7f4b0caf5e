"""Where a change stream is, and the form in which that is stored."""

import base64
import re
from typing import Any, NamedTuple

import bson

from flowgen.api import PositionEdit
from flowgen.errors import PermanentError
from flowgen.tasks.mongodb.driver import Document, Namespace

FORMAT_VERSION = 1

_DECODING: bson.CodecOptions[Document] = bson.CodecOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_MS)


class Copying(NamedTuple):
    """An unfinished initial copy. `after` holds the `_id` of the last document copied from `collection`."""

    done: tuple[str, ...] = ()
    collection: str | None = None
    after: Document | None = None


class Position(NamedTuple):
    namespace: Namespace
    reset_generation: int
    token: str
    copying: Copying | None = None

    def stored(self) -> dict[str, Any]:
        copy = None
        if self.copying is not None:
            done, collection, after = self.copying
            encoded = after and base64.b64encode(bson.encode(after)).decode()
            copy = {"done": done, "collection": collection, "after": encoded}
        return {
            "version": FORMAT_VERSION,
            "database": self.namespace.database,
            "collection": self.namespace.collection,
            "reset_generation": self.reset_generation,
            "token": self.token,
            "copy": copy,
        }

    @staticmethod
    def load(stored: Any) -> "Position":
        if not isinstance(stored, dict) or stored.get("version") != FORMAT_VERSION or "token" not in stored:
            raise PermanentError("the stored cursor is not one that this change stream can read; rename the task")
        copying = None
        if copy := stored["copy"]:
            after = copy["after"] and bson.decode(base64.b64decode(copy["after"]), _DECODING)
            copying = Copying(tuple(copy["done"]), copy["collection"], after)
        namespace = Namespace(stored["database"], stored["collection"])
        return Position(namespace, stored["reset_generation"], stored["token"], copying)


def checked_position(edit: PositionEdit) -> dict[str, Any]:
    """Of one that a user has written."""
    fields = edit.fields("version", "database", "collection", "reset_generation", "token", "copy")
    try:
        position = Position.load(fields)
    except (PermanentError, LookupError, TypeError, ValueError, bson.errors.BSONError):
        raise ValueError("this is not the whole position of a change stream; start from what `get` prints") from None
    if type(position.reset_generation) is not int:
        raise ValueError("'reset_generation' must be a whole number")
    if not isinstance(position.token, str) or not re.fullmatch(r"([0-9A-Fa-f]{2})+", position.token):
        raise ValueError("'token' must be the hexadecimal `_data` of a resume token")
    return fields
