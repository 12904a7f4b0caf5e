"""salesforce_restapi_sobject: one record for each event."""

from typing import Any

from flowgen.api import TaskContext
from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.payloads import Json, Payload
from flowgen.events.templates import as_text
from flowgen.tasks.salesforce import languages
from flowgen.tasks.salesforce.config import SalesforceSobjectConfig
from flowgen.tasks.salesforce.inputs import Input, Records, checked_name
from flowgen.tasks.salesforce.org import OrgTask, Refused, explained

_Outcome = tuple[Any, str | None]  # the data and the id


class SalesforceSobject(OrgTask[SalesforceSobjectConfig]):
    def __init__(self, config: SalesforceSobjectConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._type = Input(config.sobject_type, "sobject_type")
        self._id = Input(config.record_id, "record_id")
        self._key = Input(config.external_id_field, "external_id_field")
        self._value = Input(config.external_id_value, "external_id_value")
        self._fields = Input(config.fields, "fields")
        self._period = (Input(config.start, "start"), Input(config.end, "end"))
        self._records = Records(config.payload)
        self._operation = getattr(self, f"_{config.operation}")

    def preload(self, payload: Payload) -> None:
        payload.view()

    async def process(self, event: Event) -> Event:
        data, id = await self._operation(f"/sobjects/{self._type.name(event)}", event)
        if isinstance(data, dict) and data.get("success") is False:
            raise PermanentError(f"Salesforce did not save the record: {explained(data.get('errors'))}")
        return self.output(event, Json(data), id=id)

    async def _create(self, path: str, event: Event) -> _Outcome:
        result = await self.org.json("POST", path, body=self._records.one(event), once=True)
        return result, result.get("id")

    async def _get(self, path: str, event: Event) -> _Outcome:
        id = self._id.id(event)
        return await self.org.json("GET", f"{path}/{id}", self._wanted(event)), id

    async def _get_by_external_id(self, path: str, event: Event) -> _Outcome:
        record = await self.org.json(
            "GET", f"{path}/{self._key.name(event)}/{self._value.step(event)}", self._wanted(event)
        )
        return record, record.get("Id") or self._value.text(event)

    async def _update(self, path: str, event: Event) -> _Outcome:
        id = self._id.id(event)
        return await self.org.json("PATCH", f"{path}/{id}", body=self._without(event, "Id", id)), id

    async def _upsert(self, path: str, event: Event) -> _Outcome:
        key, value = self._key.name(event), self._value.step(event)
        record = self._without(event, key, self._value.text(event))
        result = await self.org.json("PATCH", f"{path}/{key}/{value}", body=record)
        return result, result.get("id")

    async def _delete(self, path: str, event: Event) -> _Outcome:
        id = self._id.id(event)
        try:
            await self.org.json("DELETE", f"{path}/{id}")
        except Refused as refusal:
            if refusal.code != "ENTITY_IS_DELETED":  # by an earlier attempt, perhaps
                raise
        return {}, id

    async def _get_deleted(self, path: str, event: Event) -> _Outcome:
        period = {}
        for edge in self._period:
            try:
                period[edge.field] = languages.instant(edge.text(event))
            except ValueError as refusal:
                raise PermanentError(f"{edge.field} {refusal}") from None
        if period["end"] <= period["start"]:
            raise PermanentError("end must come after start")
        found = (await self.org.json("GET", f"{path}/deleted", period))["deletedRecords"]
        return [{"id": record["id"], "deleted_date": record["deletedDate"]} for record in found], None

    def _wanted(self, event: Event) -> dict[str, str | None]:
        names = filter(None, map(str.strip, (self._fields.optional_text(event) or "").split(",")))
        fields = (".".join(checked_name(step, "fields") for step in name.split(".")) for name in names)
        return {"fields": ",".join(fields) or None}

    def _without(self, event: Event, field: str, value: str) -> dict[str, Any]:
        """Salesforce refuses a body that has the field by which the path names the record."""
        record = self._records.one(event)
        if any(key.lower() == field.lower() and as_text(item) != value for key, item in record.items()):
            raise PermanentError(f"the payload's {field} differs from the one that names the record")
        return {key: item for key, item in record.items() if key.lower() != field.lower()}
