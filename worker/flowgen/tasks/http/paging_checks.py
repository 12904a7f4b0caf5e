"""Finds the combinations of `pagination`, `records` and `incremental` that cannot work, or that lose records."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from flowgen.api import Checking, Finding
from flowgen.events import templates

if TYPE_CHECKING:
    from flowgen.tasks.http.config import HttpRequestConfig

_EVENT_VALUE = re.compile(r"\{\{[^}]*\bevent\b")
_NEW_EACH_RUN = re.compile(r"\{\{[^}]*\b(system_info|event\.timestamp|event\.id)\b")


def check_paging(config: "HttpRequestConfig", checking: Checking) -> Iterator[Finding]:
    pagination, incremental, payload = config.pagination, config.incremental, config.payload
    if config.reads_page() and config.response_type in ("text", "bytes"):
        yield Finding("must be json, since the task looks into the answer", ("response_type",))
    if config.reads_page() and config.method == "HEAD":
        yield Finding("the answer to HEAD has no body to find records or pages in", ("method",))
    if config.allow_missing_records and not config.records:
        yield Finding("has no effect without records", ("allow_missing_records",), warning=True)
    for name, part in (("pagination", pagination), ("incremental", incremental)):
        if part and part.send_in == "body" and (payload is None or payload.send_as in ("queryparams", "raw")):
            yield Finding("needs a payload that is sent as json or urlencoded, such as `object: {}`", (name, "send_in"))
    if pagination:
        yield from pagination.findings()
        if pagination.param and pagination.param == pagination.size_param:
            yield Finding("is also pagination.param", ("pagination", "size_param"))
        if any(status in (408, 429) or status >= 500 for status in config.accept_status if isinstance(status, int)):
            message = "an accepted status ends the pages, so an outage would cut a run short with no error"
            yield Finding(message, ("accept_status",), warning=True)
    if pagination and incremental:
        if pagination.max_pages and not incremental.ascending:
            yield Finding(
                "a run that stops early would skip older records for good; have the API sort by "
                f"'{incremental.field}' and set incremental.ascending: true",
                ("pagination", "max_pages"),
            )
        is_shared = incremental.send_in == pagination.send_in
        if is_shared and incremental.param == pagination.size_param:
            yield Finding("is also pagination.size_param", ("incremental", "param"))
        # A cursor may take over from the stored value, as with `since_id`.
        if is_shared and incremental.param == pagination.param and pagination.counts:
            yield Finding("is also pagination.param", ("incremental", "param"))
    if incremental and incremental.scope is None:
        yield from _check_scope(config, checking)


def _check_scope(config: "HttpRequestConfig", checking: Checking) -> Iterator[Finding]:
    payload = config.payload
    sources = [config.endpoint, *templates.sources_in(payload and [payload.object, payload.input])]
    sends_event = bool(payload and payload.from_event)
    # A schedule adds `system_info` to a payload that is a map.
    parent = checking.upstream[0] if len(checking.upstream) == 1 else None
    sends_run_time = sends_event and hasattr(parent, "cron") and isinstance(getattr(parent, "payload", None), dict)
    if sends_run_time or any(map(_NEW_EACH_RUN.search, sources)):
        yield Finding(
            "a value is kept for each URL and payload, and these change with every run, so each would start from "
            "the beginning; set incremental.scope",
            ("incremental",),
            warning=True,
        )
    elif not sends_event and not any(map(_EVENT_VALUE.search, sources)):
        for name in (name for name, source in config.headers.items() if _EVENT_VALUE.search(source)):
            yield Finding(
                f"requests that differ only in the header {name} share one value; set incremental.scope to what "
                "tells them apart, or to a fixed text",
                ("incremental",),
                warning=True,
            )
