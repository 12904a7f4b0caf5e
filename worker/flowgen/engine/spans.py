"""Starts and ends spans so that a fault in tracing costs a span, and never a message."""

from collections.abc import Sequence
from logging import WARNING
from typing import Any

from flowgen.api.context import Span, TaskContext
from flowgen.errors import describe
from flowgen.events.event import Event


def begin_span(
    context: TaskContext, meta: dict[str, Any], is_source: bool = False, others: Sequence[Event] = ()
) -> tuple[Span | None, dict[str, Any]]:
    if context.flow.tracer is not None:
        try:
            return context.flow.tracer.begin(context, meta, is_source, others)
        except Exception as error:
            context.log_failure("Could not trace an event", describe(error), WARNING)
    return None, meta


def end_span(context: TaskContext, span: Span | None, cause: str | None = None, attempts: int = 1) -> None:
    if span is not None:
        try:
            span.end(cause, attempts)
        except Exception as error:
            context.log_failure("Could not trace an event", describe(error), WARNING)
