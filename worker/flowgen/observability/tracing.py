"""OpenTelemetry spans. An event's context is the `traceparent` of its meta, which outputs inherit.

This is imported only when `telemetry` is on.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from flowgen.api.context import TRACE_HEADERS, TaskContext
from flowgen.events.event import Event
from flowgen.observability.telemetry import TelemetryBackend, TelemetrySettings

_MOST_LINKS = 128
_W3C = TraceContextTextMapPropagator()


class Span:
    __slots__ = ("_span",)

    def __init__(self, span: trace.Span) -> None:
        self._span = span

    def end(self, error: str | None = None, attempts: int = 1) -> None:
        if error is not None:
            self._span.set_status(trace.StatusCode.ERROR, error)
        if attempts > 1:
            self._span.set_attribute("flowgen.attempts", attempts)
        self._span.end()


class Tracer:
    def __init__(self, settings: TelemetrySettings) -> None:
        resource = Resource.create({"service.name": settings.service_name})
        self._provider = TracerProvider(
            ParentBasedTraceIdRatio(settings.sample_ratio), resource, shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(_exporter(settings.backend)))
        self._tracer = self._provider.get_tracer("flowgen")

    async def close(self) -> None:
        await asyncio.to_thread(self._provider.shutdown)

    def begin(
        self,
        task: TaskContext,
        meta: dict[str, Any],
        is_source: bool = False,
        others: Sequence[Event] = (),
    ) -> tuple[Span, dict[str, Any]]:
        kind = trace.SpanKind.INTERNAL
        if is_source:
            kind = trace.SpanKind.CONSUMER
            headers = meta.get("headers")
            carried = {name.lower(): value for name, value in headers.items()} if isinstance(headers, dict) else {}
            meta = {name: carried[name] for name in TRACE_HEADERS if name in carried} | meta
        attributes = {"flowgen.flow": task.flow.name, "flowgen.task_type": task.origin.task_type}
        if isinstance(correlation := meta.get("correlation_id"), str):
            attributes["flowgen.correlation_id"] = correlation
        linked = (trace.get_current_span(_context(event.meta)).get_span_context() for event in others[:_MOST_LINKS])
        links = [trace.Link(context) for context in linked if context.is_valid]
        span = self._tracer.start_span(task.name, _context(meta), kind, attributes, links)
        meta = dict(meta)
        _W3C.inject(meta, trace.set_span_in_context(span))
        return Span(span), meta


def _context(meta: Mapping[str, Any]) -> Any:
    return _W3C.extract({name: value for name in TRACE_HEADERS if isinstance(value := meta.get(name), str)})


def _exporter(backend: TelemetryBackend) -> SpanExporter:
    if backend.protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as OverGrpc

        return OverGrpc(backend.endpoint)
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as OverHttp

    return OverHttp(backend.endpoint and f"{backend.endpoint.rstrip('/').removesuffix('/v1/traces')}/v1/traces")
