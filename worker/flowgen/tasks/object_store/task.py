"""object_store: reaches its store, and hands each event to its operation."""

import asyncio
import importlib
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import TypeAdapter

from flowgen.api import Processor, Result, TaskContext
from flowgen.clients.credentials import CredentialsFile
from flowgen.events.event import Event
from flowgen.events.templates import Template
from flowgen.tasks.object_store import locations
from flowgen.tasks.object_store.config import ObjectStoreConfig
from flowgen.tasks.object_store.operation import Operation
from flowgen.tasks.object_store.stores.pool import Stores

# Only reading and writing load pyarrow.
_MODULES = {"read": "reading", "write": "writing", "list": "listing", "move": "moving"}
_BEFORE_THE_EVENT = re.compile(r"\{\{(?!\{?\s*env\.).*", re.DOTALL)


class ObjectStore(Processor[ObjectStoreConfig]):
    _operation: Operation

    def __init__(self, config: ObjectStoreConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._threads = ThreadPoolExecutor(config.slots(), "object-store")

    async def start(self) -> None:
        config = self.config
        stores = stores_for(config.credentials_path, config.client_options, self.context)
        schema = await self.context.text_of(config.row_schema) if config.row_schema else None
        module = importlib.import_module(f"{__package__}.{_MODULES[config.operation]}")
        self._operation = getattr(module, config.operation.title())(self, stores, self._threads, schema)
        for field in ("source", "destination") if config.operation == "move" else ("path",):
            if bucket := _fixed_bucket(getattr(config, field) or "", field):
                await asyncio.to_thread((await asyncio.to_thread(stores.of, bucket)).reach, bucket)

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def process(self, event: Event) -> Result:
        return self._operation.process(event)


def stores_for(credentials_path: str | None, options: Mapping[str, Any], context: TaskContext) -> Stores:
    if not credentials_path:
        return Stores(None, options)
    path = context.flow.credentials.resolve(credentials_path)
    return Stores(CredentialsFile(path, TypeAdapter(dict[str, Any]).validate_json), options)


def _fixed_bucket(source: str, field: str) -> locations.Location | None:
    """None if each event may choose another."""
    start, is_cut = _BEFORE_THE_EVENT.subn("", source)
    url = Template(start, field).text(None)
    return locations.parse(url) if url and (not is_cut or url.count("/") >= 3) else None
