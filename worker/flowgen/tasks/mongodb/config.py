"""The models of mongodb_collection and mongodb_change_stream."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from flowgen.api import Checking, Finding, PositionEdit, ProcessorConfig, RedeliveringConfig, ResultShape, check_order
from flowgen.events import templates
from flowgen.settings import PER_EVENT, Renamed, option, required

# Their arguments are programs, in which no escaping would keep event text harmless.
_TAKE_CODE = frozenset({"$where", "$function", "$accumulator", "$code", "$jsonSchema"})

JsonForm = Literal["extended", "plain"]


def _valid_database(name: str) -> str:
    if not 0 < len(name.encode()) < 64 or any(character in name for character in '/\\. "$\0'):
        raise ValueError('a database name has 1 to 63 bytes, with no space and none of / \\ . " $')
    return name


def _valid_collection(name: str) -> str:
    if not all(name.split(".")) or "$" in name or "\0" in name:
        raise ValueError("a collection name is not empty, has no $, and has dots only between other characters")
    return name


DatabaseName = Annotated[str, AfterValidator(_valid_database)]
CollectionName = Annotated[str, AfterValidator(_valid_collection)]

_CREDENTIALS = "A JSON file with the hosts and the login; unset, localhost:27017 with no login."
_JSON_FORM = "`extended` keeps BSON types, as in `$oid`; `plain` gives ids and dates as text and decimals as numbers."


def uses_event(value: Any) -> bool:
    return any(templates.lone_variable(source) is None for source in templates.sources_in(value))


class MongodbCollectionConfig(ProcessorConfig):
    """Reads, inserts or upserts documents in a MongoDB collection.

    Data and filters are Extended JSON. For `write` and `upsert`, an array or a buffer's `batch` is many documents.
    See [MongoDB](../data/mongodb.md).

    | `operation` | Emits |
    |---|---|
    | `read` | Each match, in `_id` order, or `{"matched": 0}` |
    | `write` | `{insertedId}`, or `{insertedIds, insertedCount}` for many documents |
    | `upsert` | Each document as it is after the change |
    """

    waits_on_service = True

    operation: Literal["read", "write", "upsert"] = required("What to do for each event.")
    db_name: DatabaseName = required("The database.")
    collection_name: CollectionName = required("The collection.")
    credentials_path: str | None = option(None, _CREDENTIALS)
    filter: Annotated[dict[str, Any] | str, PER_EVENT] = option(
        {}, "The query of a read or upsert, rendered for each event."
    )
    allow_operators: bool = option(False, "Let event data hold query and update operators; only for trusted events.")
    any_order: bool = option(False, "Says that the order of these upserts does not matter, so lint does not warn.")
    json_form: JsonForm = option("extended", _JSON_FORM)

    @model_validator(mode="after")
    def _has_a_usable_filter(self) -> Self:
        if self.operation == "upsert" and not self.filter:
            raise ValueError("an upsert needs a filter that says which document to change")
        if isinstance(self.filter, str) and not (self.filter.startswith("{{") and self.filter.endswith("}}")):
            raise ValueError("filter is a map, or one placeholder that gives a map; write JSON without outer quotes")
        return self

    def result_shape(self) -> ResultShape:
        return "each" if self.operation == "read" else "one"

    def check(self, checking: Checking) -> Iterable[Finding]:
        if self.operation == "write" and self.filter:
            yield Finding("filter has no effect on a write; did you mean upsert?", ("filter",), warning=True)
        yield from self._check_filter(self.filter, ("filter",))
        if self.operation == "upsert" and not self.any_order:
            yield from check_order((*checking.upstream, self), "upsert", "document", "operation")

    def _check_filter(self, value: Any, place: tuple[str | int, ...]) -> Iterator[Finding]:
        items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        for key, item in items:
            if isinstance(key, str) and "{{" in key:
                yield Finding("the keys of a filter are not templates", (*place, key))
            elif key in _TAKE_CODE and self.allow_operators is False and uses_event(item):
                yield Finding(f"a placeholder in {key} would run as code, which needs allow_operators", (*place, key))
            else:
                yield from self._check_filter(item, (*place, key))


class MongodbChangeStreamConfig(RedeliveringConfig):
    """Emits the changes of a MongoDB database or collection, and resumes after the last acknowledged one.

    The data is the document for an insert, replace or update, the document's key for a delete, and otherwise null. The
    subject is the collection, and the meta has `database`, `collection`, `operation_type` and `document_key`. The
    server must be a replica set or a sharded cluster. See [MongoDB](../data/mongodb.md).
    """

    runs_once = True
    renamed = {"collection_name": Renamed("collection")}

    db_name: DatabaseName = required("The database to watch.")
    collection: CollectionName | None = option(None, "Watch only this collection.")
    credentials_path: str | None = option(None, _CREDENTIALS)
    initial_copy: bool = option(False, "With no cursor, first emit the existing documents, as arrays.")
    copy_batch_size: int = option(1000, "The most documents in one array of the initial copy.", ge=1, le=1_000_000)
    reset_generation: int = option(
        0, "Raise this number to discard the cursor, once, and start from now.", ge=0, le=2**53
    )
    json_form: JsonForm = option("extended", _JSON_FORM)

    def checked_position(self, edit: PositionEdit) -> Any:
        from flowgen.tasks.mongodb.position import checked_position

        return checked_position(edit)
