"""The contract between a task and the engine: all that a task, built in or not, needs to import.

docs/contributing/adding-a-task.md shows how it is used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from flowgen.api.callers import Caller, Progress, User
from flowgen.api.config import (
    Checking,
    FieldPath,
    Finding,
    PositionEdit,
    ProcessorConfig,
    RedeliveringConfig,
    ResultShape,
    SourceConfig,
    TaskConfig,
)
from flowgen.api.context import CANNOT_CONNECT, FlowContext, IdempotencyKey, Outcome, Staged, TaskContext
from flowgen.api.deferred import Deferred
from flowgen.api.inlet import FOLDED, UNDECODED, Acknowledger, Cursor, Delivery, Inlet, Queue, Watermark
from flowgen.api.ordering import check_order
from flowgen.api.replies import Replies
from flowgen.api.retry import Retry
from flowgen.api.runs import Arrivals, RecordData, Run, RunResults, RunWrite
from flowgen.api.schema_checks import check_json_schema, check_schema
from flowgen.api.task import Batcher, Config, Outputs, Processor, Result, ScheduleState, Source, Task
from flowgen.errors import PermanentError, TransientError
from flowgen.events.event import Event, Failure
from flowgen.events.payloads import Arrow, Avro, Bytes, Json, Payload, Text
from flowgen.events.templates import Template, compile_value
from flowgen.settings import (
    PER_EVENT,
    VERBATIM,
    Duration,
    OptionalCount,
    OptionalDuration,
    Renamed,
    Settings,
    Templated,
    TextOrResource,
    option,
    required,
)

if TYPE_CHECKING:
    from flowgen.api.cache import CacheSession
    from flowgen.api.threads import Threads

# Most flows need neither, so a worker loads them on first use.
_ON_FIRST_USE = {"CacheSession": "cache", "Threads": "threads"}

__all__ = [
    "CANNOT_CONNECT",
    "FOLDED",
    "PER_EVENT",
    "UNDECODED",
    "VERBATIM",
    "Acknowledger",
    "Arrivals",
    "Arrow",
    "Avro",
    "Batcher",
    "Bytes",
    "CacheSession",
    "Caller",
    "Checking",
    "Config",
    "Cursor",
    "Deferred",
    "Delivery",
    "Duration",
    "Event",
    "Failure",
    "FieldPath",
    "Finding",
    "FlowContext",
    "IdempotencyKey",
    "Inlet",
    "Json",
    "OptionalCount",
    "OptionalDuration",
    "Outcome",
    "Outputs",
    "Payload",
    "PermanentError",
    "PositionEdit",
    "Processor",
    "ProcessorConfig",
    "Progress",
    "Queue",
    "RecordData",
    "RedeliveringConfig",
    "Renamed",
    "Replies",
    "Result",
    "ResultShape",
    "Retry",
    "Run",
    "RunResults",
    "RunWrite",
    "ScheduleState",
    "Settings",
    "Source",
    "SourceConfig",
    "Staged",
    "Task",
    "TaskConfig",
    "TaskContext",
    "Template",
    "Templated",
    "Text",
    "TextOrResource",
    "Threads",
    "TransientError",
    "User",
    "Watermark",
    "check_json_schema",
    "check_order",
    "check_schema",
    "compile_value",
    "option",
    "required",
]


if not TYPE_CHECKING:  # or a type checker would accept any name from here

    def __getattr__(name: str) -> Any:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return getattr(importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
