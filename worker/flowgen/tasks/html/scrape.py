"""Extracts rows from an HTML page."""

import asyncio
import contextlib
from email.message import Message

from selectolax.lexbor import LexborHTMLParser

from flowgen.api import Processor, TaskContext
from flowgen.clients import charsets
from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.json_codec import type_name, under_key
from flowgen.events.payloads import Bytes, Json, Payload
from flowgen.tasks.html import selectors
from flowgen.tasks.html.config import HtmlScrapeConfig

MAX_PAGE_SIZE = 32 * 2**20
_HEAD_BYTES = 64 * 1024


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
            return self._decoded(payload.content)
        key = self.config.html_field
        data = under_key(payload.view(), key, "html_field")
        if not isinstance(data, str):
            hint = "; set html_field to the key that holds the page" if key is None and isinstance(data, dict) else ""
            raise PermanentError(f"{'the data' if key is None else repr(key)} is {type_name(data)}, not a string{hint}")
        return data

    def _decoded(self, content: bytes) -> str:
        label = self.config.encoding
        with contextlib.suppress(UnicodeError):
            return charsets.decode(content, label)
        if label is None and (label := _declared_charset(content)):
            with contextlib.suppress(UnicodeError, LookupError):
                return charsets.decode(content, label)
        raise PermanentError(f"the page is not {(label or 'UTF-8')[:40]} text; set encoding to its charset")


def _declared_charset(content: bytes) -> str | None:
    for meta in LexborHTMLParser(content[:_HEAD_BYTES].decode("latin-1")).css("meta"):
        attributes, header = meta.attributes, Message()
        if (attributes.get("http-equiv") or "").lower() == "content-type":
            header["Content-Type"] = attributes.get("content") or ""
        if label := attributes.get("charset") or header.get_content_charset():
            # A page whose tag could be read as ASCII is not UTF-16, whatever the tag says.
            return None if label.strip().lower().startswith("utf-16") else label
    return None
