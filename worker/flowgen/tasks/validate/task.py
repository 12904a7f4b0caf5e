"""Passes on valid data, and fails the rest."""

import asyncio

from flowgen.api import Event, Processor, Result
from flowgen.errors import InvalidData
from flowgen.tasks.validate.config import ValidateConfig
from flowgen.tasks.validate.schemas import SchemaFiles

# jsonschema takes about a millisecond for this much.
_MAX_INLINE_BYTES = 4096


class Validate(Processor[ValidateConfig]):
    async def start(self) -> None:
        files = SchemaFiles(self.config.json_schema)
        files.begin()
        while files.missing:
            files.add(key := files.missing[0], await self.context.flow.resources.require(key))
        self._schema = files.compile()

    def process(self, event: Event) -> Result:
        if event.payload.is_slow_to_read() or event.payload.size() > _MAX_INLINE_BYTES:
            return asyncio.to_thread(self._checked, event)
        return self._checked(event)

    def _checked(self, event: Event) -> Event:
        if problem := self._schema.problem(event.data):
            raise InvalidData(problem)
        valid = event.copy()
        valid.origin = self.origin
        return valid
