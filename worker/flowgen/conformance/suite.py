"""What the source and processor suites share: naming the task, and the cases that hold for every task."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, ClassVar

import pytest
from structlog.typing import EventDict

from flowgen.api import FlowContext, Settings, Task, TaskConfig, TaskContext
from flowgen.api.context import Shared
from flowgen.clients.credentials import Credentials
from flowgen.conformance.harness.in_process import Running, running
from flowgen.conformance.harness.watching import captured_logs, eventually
from flowgen.events.event import Origin
from flowgen.flows.catalogue import TASK_TYPES, StandIn, TaskType
from flowgen.flows.validation import validate
from flowgen.settings import nested_model
from flowgen.store.memory import MemoryBackend
from flowgen.store.resources import NoResources


class Counterpart(ABC):
    """What the task under test talks to. Each test gets a new, empty one."""

    credentials: Path | None = None  # the folder for a relative credentials_path
    resources: Path | None = None  # the folder for `{resource: key}`

    @abstractmethod
    def fields(self) -> Mapping[str, Any]:
        """The task's fields as a flow file would give them, but for `name`. Choose short timeouts."""


@pytest.mark.asyncio
@pytest.mark.timeout(240)
class TaskConformance:
    """A subclass sets `task_class` and `config_class` or, for a built-in task, `task_type`."""

    task_type: ClassVar[str] = "task_under_test"
    task_class: ClassVar[type[Task[Any]] | None] = None
    config_class: ClassVar[type[TaskConfig] | None] = None
    # The seconds that a case waits for something to happen before it fails.
    patience: ClassVar[float] = 60.0

    counterpart: Counterpart

    @pytest.fixture(autouse=True)
    def _set_up_worker(self) -> Iterator[None]:
        self.backend = MemoryBackend()
        with captured_logs() as self.logs:
            yield
        # pytest shows this only for a case that has failed.
        for entry in [entry for entry in self.logs if entry["log_level"] in ("warning", "error")][-20:]:
            print(entry)

    @property
    def kind(self) -> TaskType:
        if self.task_class is not None and self.config_class is not None:
            return StandIn(self.task_type, "", implemented_by=self.task_class, model=self.config_class)
        if self.task_class or self.config_class or self.task_type not in TASK_TYPES:
            raise TypeError(f"{type(self).__name__} must set task_class and config_class, or a built-in task_type")
        return TASK_TYPES[self.task_type]

    def task(self, name: str, **fields: Any) -> dict[str, Any]:
        return {self.task_type: {**self.counterpart.fields(), "name": name, **fields}}

    def run_flow(
        self, flow: Any, config: Mapping[str, Any] | None = None, ready: bool = True
    ) -> AbstractAsyncContextManager[Running]:
        """A flow in this process. Each one that a test starts is the same flow, with the same stored state."""
        folders = self.counterpart.resources, self.counterpart.credentials
        return running(flow, config, *folders, backend=self.backend, ready=ready, types=[self.kind])

    async def until(self, condition: Callable[[], object], what: str | None = None) -> None:
        await eventually(condition, self.patience, what)

    def logged(self, event: str) -> list[EventDict]:
        return [entry for entry in self.logs if entry["event"] == event]

    async def test_the_config_model_describes_every_field(self) -> None:
        model = self.kind.config_class()
        assert model.__doc__, f"{model.__name__} has no docstring"
        models: list[type[Settings]] = [model]
        for each in models:
            for name, field in each.model_fields.items():
                assert field.description, f"{each.__name__}.{name} has no description"
                if (nested := nested_model(field.annotation)) and nested not in models:
                    models.append(nested)

    async def test_close_is_safe_without_start(self) -> None:
        checked = validate(self.kind.config_class(), self.task("task")[self.task_type], env=os.environ)
        assert checked.value is not None, checked.findings
        credentials = Credentials(self.counterpart.credentials or Path())
        flow = FlowContext("test", "test", await self.backend.open("test"), NoResources(), credentials, Shared())
        try:
            await self.kind.task_class()(checked.value, TaskContext(flow, "task", Origin(0, self.task_type))).close()
        finally:
            await flow.per_flow.close()
            await flow.per_worker.close()
