"""The model of html_scrape."""

import importlib.util
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator

from flowgen.api import Checking, Finding, ProcessorConfig
from flowgen.clients.charsets import known_label
from flowgen.errors import PermanentError
from flowgen.settings import VERBATIM, option, required


class HtmlScrapeConfig(ProcessorConfig):
    """Extracts rows from an HTML page with CSS selectors.

    The page is a string or bytes of up to 32 MiB. The output is one event, also when there are no rows.

    Bytes are read by their byte order mark, or else by `encoding`. With neither they are UTF-8, or if they are not
    valid as that, in the charset that the page's `<meta>` names.

    | A field | Gives |
    |---|---|
    | `td.price` | The text of the row's first descendant that matches, trimmed |
    | `a@href` | That descendant's attribute, as written |
    | `.`, `.@id` | The text or an attribute of the row itself |

    No match, no such attribute and empty text all give null.
    """

    reaches_outside = False

    row_selector: Annotated[str, VERBATIM] = required("Each match is one row, in document order.", min_length=1)
    fields: Annotated[dict[str, str], VERBATIM] = required("Each column's selector.", min_length=1)
    html_field: Annotated[str | None, VERBATIM] = option(None, "The key that holds the page; unset, the data itself.")
    encoding: Annotated[str, AfterValidator(known_label)] | None = option(
        None, "The charset of a page that comes as bytes, such as windows-1252."
    )
    emit: Literal["rows", "wrapped"] = option("rows", "An array of rows, or `{rows: [...]}`.")

    def may_split(self) -> bool:
        return False

    def check(self, checking: Checking) -> Iterator[Finding]:
        # Without the extra, as in the operator, a bad selector is found when the worker starts.
        if importlib.util.find_spec("selectolax") is None:
            return
        from flowgen.tasks.html import selectors

        try:
            selectors.checked(self.row_selector)
        except PermanentError as error:
            yield Finding(str(error), ("row_selector",))
        for name, written in self.fields.items():
            try:
                selectors.Column(written)
            except PermanentError as error:
                yield Finding(str(error), ("fields", name))
