"""The contract between a task and the engine: all that a task, built in or not, needs to import.

docs/adding-a-task.md shows how it is used.
"""

from flowgen.api.callers import Caller, Progress, User
from flowgen.api.config import (
    Checking,
    FieldPath,
    Finding,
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

__all__ = [
    "CANNOT_CONNECT",
    "FOLDED",
    "PER_EVENT",
    "UNDECODED",
    "VERBATIM",
    "Acknowledger",
    "Arrow",
    "Avro",
    "Batcher",
    "Bytes",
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
    "Processor",
    "ProcessorConfig",
    "Progress",
    "Queue",
    "RedeliveringConfig",
    "Renamed",
    "Replies",
    "Result",
    "ResultShape",
    "Retry",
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
