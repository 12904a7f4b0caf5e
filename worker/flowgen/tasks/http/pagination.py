"""Works out from each page which one comes next."""

import re
from collections import deque
from typing import Any

from flowgen.clients.http import Answer, resolve
from flowgen.errors import PermanentError, TransientError
from flowgen.events import json_codec
from flowgen.tasks.http.outgoing import Request
from flowgen.tasks.http.paging_config import Pagination
from flowgen.tasks.http.records import MISSING, digest, find, suggestion

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_LINK = re.compile(rf'<([^<>]*+)>((?:[^,"<]|{_QUOTED})*+)')
_LINK_PARAMETER = re.compile(rf";\s*+([^\s=;]++)\s*+=\s*+({_QUOTED}|[^\s;]*+)")
_RECENT_PAGES = 1000
_FLAGS = {"true": True, "false": False, "1": True, "0": False}


class Pager:
    """One run's way through the pages. `request` asks for the next one, and is None after the last."""

    def __init__(self, config: Pagination, first: Request) -> None:
        self._config = config
        if config.size is not None and config.size_param:
            first = first.with_parameter(config.size_param, config.size, config.send_in)
        self._first = first
        self._repeats = _Repeats()
        self._number = int(config.type == "page") if config.start is None else config.start
        self._records = 0
        self._is_promised = False  # the server has said that the next page exists
        self.request: Request | None = self._with(self._number) if config.counts else first
        if config.type in ("link_header", "next_url"):
            self._repeats.has_met(str(first.url.with_user(None)))

    def advance(self, answer: Answer, body: Any, records: list[Any] | None) -> None:
        config = self._config
        has_more = self._has_more(body, records)
        if has_more is False:
            self.request = None
        elif config.counts:
            self.request = self._count_on(body, records or [], bool(has_more))
        elif (token := self._token(answer, body)) is None:
            if has_more:
                raise PermanentError(f"pagination: '{config.has_more}' is true, but the answer names no next page")
            self.request = None
        elif config.type == "cursor":
            if self._repeats.has_met(token):
                raise PermanentError("pagination: the server gave the same cursor again; is param its name for it?")
            self.request = self._with(token)
        else:
            self.request = self._follow(answer, token)
        self._is_promised = not config.counts or bool(has_more) or config.total is not None

    def advance_past_empty(self, answer: Answer) -> None:
        """Taking a lost body for the last page would lose the pages after it, and with `incremental` for good."""
        names_next = not self._config.counts and self._token(answer, {}) is not None
        if self._is_promised and answer.status != 204 and not names_next:
            raise TransientError("pagination: the answer has no body, though the page before said that more follows")
        self.advance(answer, {}, [])

    def _with(self, value: Any) -> Request:
        return self._first.with_parameter(self._config.param or "", value, self._config.send_in)

    def _has_more(self, body: Any, records: list[Any] | None) -> bool | None:
        path = self._config.has_more
        if path is None:
            return None
        found = find(body, path)
        if found is MISSING:
            if records == []:
                return None
            raise PermanentError(f"pagination.has_more: the answer has no '{path}'.{suggestion(body, path)}")
        flag = False if found is None else _FLAGS.get(str(found).lower())
        if flag is None:
            raise PermanentError(f"pagination.has_more: '{path}' is {json_codec.type_name(found)}, not a boolean")
        return flag

    def _count_on(self, body: Any, records: list[Any], has_more: bool) -> Request | None:
        # A short page is not taken for the last, since servers cap the size that they are asked for.
        if not records and not has_more:
            return None
        if self._repeats.is_as_before(records):
            raise PermanentError("pagination: the server gave the same page again; is param its name for it?")
        self._records += len(records)
        self._number += 1 if self._config.type == "page" else len(records)
        if (path := self._config.total) is not None:
            total = find(body, path)
            if not re.fullmatch(r"[0-9]{1,18}", str(total)):
                raise PermanentError(f"pagination.total: the answer has no count at '{path}'.{suggestion(body, path)}")
            if self._records >= int(total):
                return None
        return self._with(self._number)

    def _token(self, answer: Answer, body: Any) -> Any:
        config = self._config
        if config.type == "link_header":
            return _next_link(", ".join(answer.header_values("link")))
        token = answer.headers.get(config.from_header) if config.from_header else find(body, config.from_ or "")
        if token is MISSING or token is None or token is False or token == "":
            return None
        is_structured = token is True or isinstance(token, dict | list)
        if (config.type == "next_url" and not isinstance(token, str)) or (is_structured and config.send_in != "body"):
            wanted = "a URL" if config.type == "next_url" else "a cursor"
            raise PermanentError(f"pagination.from: '{config.from_}' is {json_codec.type_name(token)}, not {wanted}")
        return token

    def _follow(self, answer: Answer, link: str) -> Request:
        assert self.request is not None
        url = resolve(answer.url or self.request.url, link)
        if url is None:
            raise PermanentError("pagination: the next page's address is not an http or https URL")
        if self._repeats.has_met(str(url)):
            raise PermanentError("pagination: the server gave the same next URL again")
        return self.request.moved_to(url)


class _Repeats:
    """Notices pages that go round in a circle, in constant memory."""

    def __init__(self) -> None:
        self._recent: deque[bytes] = deque(maxlen=_RECENT_PAGES)
        self._count = 0
        self._landmark = b""  # Brent's method, for a circle that is longer than what is recent

    def has_met(self, token: Any) -> bool:
        hashed = digest(token if isinstance(token, str | dict | list) else str(token))
        if hashed == self._landmark or hashed in self._recent:
            return True
        self._recent.append(hashed)
        self._count += 1
        if self._count.bit_count() == 1:
            self._landmark = hashed
        return False

    def is_as_before(self, records: list[Any]) -> bool:
        before, self._landmark = self._landmark, digest(records)
        return before == self._landmark


def _next_link(header: str) -> str | None:
    """The target of `rel="next"` in a Link header (RFC 8288)."""
    for link in _LINK.finditer(header):
        for name, value in _LINK_PARAMETER.findall(link[2]):
            if name.lower() == "rel" and "next" in value.strip('"').lower().split():
                return link[1].strip()
    return None
