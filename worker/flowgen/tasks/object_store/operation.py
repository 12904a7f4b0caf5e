"""What the four operations share."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from flowgen.api import Processor, Result
from flowgen.events.event import Event
from flowgen.tasks.object_store.config import ObjectStoreConfig
from flowgen.tasks.object_store.locations import Urls
from flowgen.tasks.object_store.stores.pool import Stores

Answer = TypeVar("Answer")


class Operation(ABC):
    def __init__(
        self, task: Processor[ObjectStoreConfig], stores: Stores, threads: ThreadPoolExecutor, schema: str | None
    ) -> None:
        self.task = task
        self.config = task.config
        self.stores = stores
        self.schema = schema
        self._threads = threads
        self.prepare()

    @abstractmethod
    def prepare(self) -> None: ...

    @abstractmethod
    def process(self, event: Event) -> Result: ...

    def urls(self, field: str, wildcards: bool = False) -> Urls:
        return Urls(getattr(self.config, field), field, self.config.within, wildcards)

    async def blocking(self, work: Callable[..., Answer], *arguments: Any) -> Answer:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)
