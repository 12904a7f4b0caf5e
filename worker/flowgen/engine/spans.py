"""Starts and ends spans so that a fault in tracing costs a span, and never a message."""

from collections.abc import Sequence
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
            context.log.warning("Could not trace an event", error=describe(error))
    return None, meta


def end_span(context: TaskContext, span: Span | None, cause: str | None = None, attempts: int = 1) -> None:
    if span is not None:
        try:
            span.end(cause, attempts)
        except Exception as error:
            context.log.warning("Could not trace an event", error=describe(error))
