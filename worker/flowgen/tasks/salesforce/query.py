"""salesforce_restapi_query and salesforce_restapi_search."""

from collections.abc import AsyncIterator
from typing import Any, TypeVar

from flowgen.api import TaskContext
from flowgen.events.event import Event
from flowgen.events.payloads import Json
from flowgen.events.statements import Statement
from flowgen.events.templates import compile_value
from flowgen.tasks.salesforce import languages
from flowgen.tasks.salesforce.config import QueryingConfig, SalesforceQueryConfig, SalesforceSearchConfig
from flowgen.tasks.salesforce.org import OrgTask

Config = TypeVar("Config", bound=QueryingConfig)


class Querying(OrgTask[Config]):
    async def start(self) -> None:
        self._query = Statement(await self.context.text_of(self.config.query or ""), "query", languages.SOQL)
        self._parameters = compile_value(self.config.parameters, "parameters")
        await super().start()

    def soql(self, event: Event) -> str:
        return languages.with_parameters(self._query.text(event), self._parameters(event)).strip()


class SalesforceQuery(Querying[SalesforceQueryConfig]):
    def __init__(self, config: SalesforceQueryConfig, context: TaskContext) -> None:
        super().__init__(config, context)

    async def process(self, event: Event) -> AsyncIterator[Event]:
        locator = self.context.progress(event, list[str])
        while True:
            if locator:
                page = await self.org.json("GET", f"/query/{locator[0]}")
            else:
                page = await self.org.json("GET", f"/{self.config.query_operation}", {"q": self.soql(event)})
            await self._complete_children(page["records"])
            following = _following(page)
            yield self.output(event, Json(page))
            if not following:
                return
            locator[:] = [following]

    async def _complete_children(self, records: list[dict[str, Any]]) -> None:
        """The rows of a subquery come in pages of their own."""
        for child in (value for record in records for value in record.values() if isinstance(value, dict)):
            while following := _following(child):
                page = await self.org.json("GET", f"/query/{following}")
                child.update(page, records=child["records"] + page["records"])
            await self._complete_children(child.get("records", []))


def _following(page: dict[str, Any]) -> str:
    return str(page.pop("nextRecordsUrl", None) or "").rpartition("/")[2]


class SalesforceSearch(OrgTask[SalesforceSearchConfig]):
    def __init__(self, config: SalesforceSearchConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._search = Statement(config.query, "query", languages.SOSL)

    async def process(self, event: Event) -> Event:
        search = languages.with_phrases_escaped(self._search.text(event))
        return self.output(event, Json(await self.org.json("GET", "/search", {"q": search})))
