"""Extracts rows from an HTML page."""

import asyncio

from selectolax.lexbor import LexborHTMLParser

from flowgen.api import Processor, TaskContext
from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.json_codec import type_name, under_key
from flowgen.events.payloads import Bytes, Json, Payload
from flowgen.tasks.html import selectors
from flowgen.tasks.html.config import HtmlScrapeConfig

MAX_PAGE_SIZE = 32 * 2**20


class HtmlScrape(Processor[HtmlScrapeConfig]):
    def __init__(self, config: HtmlScrapeConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._rows = selectors.checked(config.row_selector)
        self._columns = {name: selectors.Column(written) for name, written in config.fields.items()}

    def preload(self, payload: Payload) -> None:
        payload.view()

    async def process(self, event: Event) -> Event:
        rows = await asyncio.to_thread(self._scrape, event.payload)
        return self.output(event, Json({"rows": rows} if self.config.emit == "wrapped" else rows))

    def _scrape(self, payload: Payload) -> list[dict[str, str | None]]:
        page = self._page(payload)
        if len(page) > MAX_PAGE_SIZE:
            raise PermanentError(f"the page is over the limit of {MAX_PAGE_SIZE >> 20} MiB")
        # lexbor gives a node once for each selector of a list that matches it.
        rows = {row.mem_id: row for row in LexborHTMLParser(page.removeprefix("\ufeff")).css(self._rows)}
        return [{name: column.of(row) for name, column in self._columns.items()} for row in rows.values()]

    def _page(self, payload: Payload) -> str:
        if isinstance(payload, Bytes):
            try:
                return payload.content.decode()
            except UnicodeDecodeError:
                raise PermanentError("the page is not UTF-8; have the task that reads it decode it as text") from None
        key = self.config.html_field
        data = under_key(payload.view(), key, "html_field")
        if not isinstance(data, str):
            hint = "; set html_field to the key that holds the page" if key is None and isinstance(data, dict) else ""
            raise PermanentError(f"{'the data' if key is None else repr(key)} is {type_name(data)}, not a string{hint}")
        return data
