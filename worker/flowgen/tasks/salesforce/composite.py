"""salesforce_restapi_composite: many records for each event. A retry sends only those that have no result yet."""

from collections.abc import Awaitable, Callable
from typing import Any

from flowgen.api import TaskContext
from flowgen.errors import PermanentError, TransientError
from flowgen.events import json_codec
from flowgen.events.event import Event
from flowgen.events.payloads import Json
from flowgen.tasks.salesforce import splitting
from flowgen.tasks.salesforce.config import SalesforceCompositeConfig
from flowgen.tasks.salesforce.inputs import Ids, Input, Records, checked_name
from flowgen.tasks.salesforce.org import PASSING_CODES, OrgTask, Refused, explained

_MOST_IDS = 2000
_MOST_SHOWN = 5
_ROLLED_BACK = "ALL_OR_NONE_OPERATION_ROLLED_BACK"

_Results = dict[int, Any]


class SalesforceComposite(OrgTask[SalesforceCompositeConfig]):
    def __init__(self, config: SalesforceCompositeConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._type = Input(config.sobject_type, "sobject_type")
        self._key = Input(config.external_id_field, "external_id_field")
        self._fields = [Input(field, "fields") for field in config.fields]
        self._ids = Ids(config.ids, "ids")
        self._records = Records(config.payload)

    async def process(self, event: Event) -> Event:
        operation = {"get": self._get, "delete": self._delete, "tree": self._tree}.get(
            self.config.operation, self._write
        )
        results = self.context.progress(event, _Results)
        return self.output(event, Json(await operation(event, results)))

    async def _get(self, event: Event, results: _Results) -> Any:
        ids, path = self._ids.of(event), f"/composite/sobjects/{self._type.name(event)}"
        fields = [field.text(event) for field in self._fields]
        for start in range(len(results), len(ids), _MOST_IDS):
            found = await self.org.json("POST", path, body={"ids": ids[start : start + _MOST_IDS], "fields": fields})
            results.update(enumerate(found, start))
        return list(results.values())

    async def _delete(self, event: Event, results: _Results) -> Any:
        ids = self._ids.of(event)

        async def send(indexes: list[int]) -> Any:
            query = {
                "ids": ",".join(ids[index] for index in indexes),
                "allOrNone": str(self.config.all_or_none).lower(),
            }
            answers = await self.org.json("DELETE", "/composite/sobjects", query)
            # By an earlier attempt, perhaps.
            gone = {"success": True, "errors": []}
            return [answer | gone if _codes(answer) == {"ENTITY_IS_DELETED"} else answer for answer in answers]

        return await self._in_calls([id[:3] for id in ids], send, results)

    async def _write(self, event: Event, results: _Results) -> Any:
        config, default = self.config, self._type.optional_text(event)
        records = [splitting.typed(record, default, index) for index, record in enumerate(self._records.many(event))]
        path, creates = "/composite/sobjects", config.operation == "create"
        if config.operation == "upsert":
            path += f"/{checked_name(default, 'sobject_type')}/{self._key.name(event)}"

        async def send(indexes: list[int]) -> Any:
            body = {"allOrNone": config.all_or_none, "records": [records[index] for index in indexes]}
            return await self.org.json("POST" if creates else "PATCH", path, body=body, once=creates)

        return await self._in_calls([record["attributes"]["type"] for record in records], send, results)

    async def _in_calls(self, kinds: list[str], send: Callable[[list[int]], Awaitable[Any]], results: _Results) -> Any:
        calls = list(splitting.collections({index: kind for index, kind in enumerate(kinds) if index not in results}))
        self._refuse_to_split(len(calls))
        for indexes in calls:
            answers = dict(zip(indexes, await send(indexes), strict=True))
            locked = {index for index, answer in answers.items() if _is_passing(answer)}
            if not (locked and self.config.all_or_none):
                results.update((index, answer) for index, answer in answers.items() if index not in locked)
            if locked:
                raise TransientError(f"record {min(locked)}: {explained(answers[min(locked)]['errors'])}")
        ordered = [results[index] for index in range(len(kinds))]
        failed = {f"record {index}": result for index, result in enumerate(ordered) if not result["success"]}
        self._judge(failed, f"{len(failed):,} of {len(ordered):,} records failed")
        return ordered

    async def _tree(self, event: Event, results: _Results) -> Any:
        kind = self._type.name(event)
        calls = list(splitting.trees(self._records.many(event), kind))
        self._refuse_to_split(len(calls))
        for index in range(len(results), len(calls)):
            try:
                results[index] = await self.org.json(
                    "POST", f"/composite/tree/{kind}", body={"records": calls[index]}, once=True
                )
            except Refused as refusal:
                if b'"hasErrors"' not in refusal.answer.body:
                    raise
                results[index] = json_codec.loads(refusal.answer.body)
        joined = [result for answer in results.values() for result in answer["results"]]
        failed = {result["referenceId"]: result for result in joined if result.get("errors")}
        undone = sum(answer["hasErrors"] for answer in results.values())
        self._judge(failed, f"{undone} of {len(calls)} calls were rolled back")
        return {"hasErrors": bool(failed), "results": joined}

    def _refuse_to_split(self, calls: int) -> None:
        if calls > 1 and self.config.all_or_none:
            raise PermanentError(f"all_or_none holds only within one call, of up to {splitting.MOST_RECORDS} records")

    def _judge(self, failed: dict[str, Any], summary: str) -> None:
        if not failed:
            return
        causes = [
            f"{name}: {explained(result['errors'])}"
            for name, result in failed.items()
            if _codes(result) != {_ROLLED_BACK}
        ]
        message = f"{summary}; {'; '.join(causes[:_MOST_SHOWN])}"
        if not self.config.allow_partial:
            raise PermanentError(message)
        self.log.warning("Some records failed", error=message)


def _codes(result: dict[str, Any]) -> set[str]:
    return {error.get("statusCode") for error in result.get("errors") or ()}


def _is_passing(result: dict[str, Any]) -> bool:
    return bool(codes := _codes(result)) and codes <= PASSING_CODES
