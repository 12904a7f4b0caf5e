"""The `validate` task's model."""

import contextlib
from collections.abc import Iterable
from typing import Annotated, Any

from flowgen.api import VERBATIM, Checking, Finding, ProcessorConfig, required
from flowgen.errors import PermanentError
from flowgen.settings import ResourceRef
from flowgen.tasks.validate.schemas import SchemaFiles


class ValidateConfig(ProcessorConfig):
    """Checks each event's data against a JSON Schema.

    Valid data passes unchanged. Anything else fails permanently, and the error has the path and the rule, but not the
    value. A `$ref` may name another resource, relative to the one that holds it; nothing is ever fetched. Behind an
    `http_endpoint`, the caller gets a 422. See [Routing and enriching](../writing/routing.md#validating).
    """

    reaches_outside = False
    rows_in_an_event = "as_in_its_input"

    # BaseModel has a method named `schema`.
    json_schema: Annotated[ResourceRef | dict[str, Any] | str, VERBATIM] = required(
        "A JSON Schema: a map, JSON text, or the resource that holds it.", alias="schema", union_mode="left_to_right"
    )

    def may_split(self) -> bool:
        return False

    def resource_keys(self, checking: Checking) -> Iterable[str]:
        files = SchemaFiles(self.json_schema)
        with contextlib.suppress(PermanentError):  # `check` tells of it
            self._read(files, checking)
        return [*files.texts, *files.missing]

    def check(self, checking: Checking) -> Iterable[Finding]:
        files = SchemaFiles(self.json_schema)
        try:
            self._read(files, checking)
            if not files.missing:
                files.compile()
        except PermanentError as error:
            yield Finding(str(error), ("schema",))

    def _read(self, files: SchemaFiles, checking: Checking) -> None:
        files.begin()
        while files.missing and checking.read_resource:
            files.add(key := files.missing[0], checking.read_resource(key))
