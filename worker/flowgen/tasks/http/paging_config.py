"""The `pagination` and `incremental` fields of `http_request`."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from flowgen.api import Finding
from flowgen.settings import Settings, Templated, option, required

WHOLE_BODY = "."

_NEEDS = {"next_url": ("from",), "cursor": ("from", "param"), "page": ("param",), "offset": ("param",)}
_ONLY_FOR = {
    "from": ("next_url", "cursor"),
    "from_header": ("next_url", "cursor"),
    "param": ("cursor", "page", "offset"),
    "start": ("page", "offset"),
    "total": ("page", "offset"),
}


def _dotted(path: str) -> str:
    if path.startswith(("$.", "$[")) or path.endswith("]") or (path != WHOLE_BODY and "" in path.split(".")):
        raise ValueError("must be keys with dots between them, such as meta.next or data.-1.id")
    return path


DottedPath = Annotated[str, AfterValidator(_dotted)]
Place = Literal["query", "body"]


class Pagination(Settings):
    """How to get from one page to the next."""

    type: Literal["link_header", "next_url", "cursor", "page", "offset"] = required("How the API names the next page.")
    from_: DottedPath | None = option(None, "Where the answer has the next URL or cursor.", alias="from")
    from_header: str | None = option(None, "The header that has it, instead of `from`.", min_length=1)
    param: str | None = option(None, "The parameter for the cursor, page number or offset.", min_length=1)
    start: int | None = option(None, "The first page number (1) or offset (0).", ge=0)
    size: int | None = option(None, "The records to ask for in each page.", ge=1)
    size_param: str | None = option(None, "The parameter for `size`.", min_length=1)
    send_in: Place = option("query", "Where the parameters go. In a JSON body, their names are dotted paths.")
    has_more: DottedPath | None = option(None, "Where the answer says whether another page follows.")
    total: DottedPath | None = option(None, "Where the answer has the number of records in all pages.")
    max_pages: int | None = option(None, "Stop after this many pages.", ge=1)

    @model_validator(mode="after")
    def _has_what_its_type_needs(self) -> Self:
        given = {"from": self.from_ or self.from_header, "param": self.param}
        if missing := [name for name in _NEEDS.get(self.type, ()) if not given[name]]:
            raise ValueError(f"type {self.type} needs {' and '.join(missing)}")
        if self.from_ and self.from_header:
            raise ValueError("set from or from_header, not both")
        if self.size is not None and self.size_param is None:
            raise ValueError("size needs size_param, the API's name for it, such as limit")
        return self

    @property
    def counts(self) -> bool:
        """Whether the task works out the next page, since the server does not name it."""
        return self.type in ("page", "offset")

    def findings(self) -> Iterator[Finding]:
        given = {name.rstrip("_") for name, value in self if value is not None}
        for name, types in _ONLY_FOR.items():
            if name in given and self.type not in types and "{{" not in self.type:
                yield Finding(f"has no effect with type {self.type}", ("pagination", name), warning=True)
        if self.size_param and self.size is None:
            yield Finding("has no effect without size", ("pagination", "size_param"), warning=True)


class Incremental(Settings):
    """Fetches only the records that earlier runs have not delivered."""

    field: DottedPath = required("The field of a record that grows: a number, an ISO time, or text that sorts.")
    param: str = required("The parameter that gets the greatest value so far.", min_length=1)
    initial: int | float | str | None = option(None, "The value for the first run; unset, that sends none.")
    send_in: Place = option("query", "Where the parameter goes. In a JSON body, its name is a dotted path.")
    id_field: DottedPath | None = option(None, "Tells apart records of equal value, instead of their whole content.")
    ascending: bool = option(False, "The API sorts by `field`, least first, so a run may stop at `max_pages`.")
    scope: Templated | None = option(None, "One value is kept for each text of this, instead of each URL and payload.")
