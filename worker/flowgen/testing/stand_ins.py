"""Makes the flow of one test: the tasks that reach outside are stubs, and all the others are real."""

import base64
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from flowgen.api import Processor, ProcessorConfig, ResultShape, Retry, SourceConfig
from flowgen.errors import PermanentError, TransientError
from flowgen.events.event import Event
from flowgen.events.payloads import Bytes, Json
from flowgen.flows.app_config import AppConfig
from flowgen.flows.checking import CheckedTask
from flowgen.flows.loading import LoadedFlow
from flowgen.flows.validation import validate
from flowgen.runtime.injection import replaced, with_injected_sources
from flowgen.testing.model import Answer, Case

_MOST_ATTEMPTS = 10


class _StubConfig(ProcessorConfig):
    runs_code = True  # so that `into` keeps the meta that the test gives
    answers: list[Any]
    shape: ResultShape
    rows: str | None

    def result_shape(self) -> ResultShape:
        return self.shape

    def result_rows(self) -> str | None:
        return self.rows


class Stub(Processor[_StubConfig]):
    calls = 0

    def process(self, event: Event) -> Iterator[Event] | None:
        answers: list[Answer] = self.config.answers
        answer = answers[min(self.calls, len(answers) - 1)]
        self.calls += 1
        if answer.error is not None:
            raise (TransientError if answer.transient else PermanentError)(answer.error)
        if answer.result_base64 is not None:
            content = Bytes(base64.b64decode(answer.result_base64))
            return iter([self.output(event, content, meta=event.meta | answer.meta)])
        results = [answer.result] if answer.results is None else answer.results
        return (self.output(event, Json(one), meta=event.meta | answer.meta) for one in results) if results else None


def flow_for(case: Case, flow: LoadedFlow) -> LoadedFlow:
    parents = {parent for task in flow.checked.tasks for parent in task.parents}
    tasks = [_task_for(case, task, index in parents) for index, task in enumerate(flow.checked.tasks)]
    # Nothing of the app config is kept that would connect: no store, no stored resources, no collector.
    app = AppConfig.model_validate({"shutdown_timeout": "1s"})
    return with_injected_sources(dataclasses.replace(flow, app=app), tasks)


def _task_for(case: Case, task: CheckedTask, has_children: bool) -> CheckedTask:
    config = task.config
    if isinstance(config, SourceConfig):
        return task
    assert isinstance(config, ProcessorConfig)
    attempts = config.retry.max_attempts if isinstance(config.retry.max_attempts, int) else _MOST_ATTEMPTS
    retry = Retry.model_validate({"max_attempts": attempts, "initial_backoff": "1ms", "max_backoff": "1ms"})
    # One at a time is an order that the flow could really have, and it is the same in each run.
    steady = {"max_in_flight": 1, "retry": retry, "rate_limit": None}
    if config.name not in case.stubs and not config.reaches_outside:
        ready = validate(type(config), task.fields, env=os.environ)
        if ready.value is None:
            raise PermanentError(f"task '{config.name}': {ready.findings[0].message}; set it in the test's `env`")
        given = {name: getattr(ready.value, name) for name in ready.value.model_fields_set}
        return dataclasses.replace(task, config=config.model_copy(update=given | steady))
    answers = case.stubs.get(config.name) or [Answer(error="it has no stub") if has_children else Answer(result={})]
    fields = {"name": config.name, "answers": answers if isinstance(answers, list) else [answers], **steady}
    fields |= {"when": config.when, "into": config.into, "shape": config.result_shape(), "rows": config.result_rows()}
    return replaced(task, Stub, _StubConfig.model_validate(fields))
