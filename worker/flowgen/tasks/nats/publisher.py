"""`nats_jetstream_publisher`: all answers come to one inbox, whose callback settles the events."""

import asyncio
import functools
import logging
import re
from time import monotonic
from typing import Any

import orjson

from flowgen.api import Deferred, Processor, Run, RunWrite, TaskContext
from flowgen.errors import FlowgenError, PermanentError, TransientError, describe
from flowgen.events.event import Event
from flowgen.events.payloads import Json, Payload
from flowgen.events.templates import Template
from flowgen.tasks.nats import wire
from flowgen.tasks.nats.config import NatsPublisherConfig
from flowgen.tasks.nats.link import Link, Message
from flowgen.tasks.nats.message_ids import MessageIds
from flowgen.tasks.nats.streams import unheard, why_unheard
from flowgen.tasks.nats.subjects import check_header_value, check_subject, escape_in_subject

# JetStream's error codes for a message or its headers being too large, and for an expectation that is not met.
_NEVER_ACCEPTED = (10054, 10097, 10060, 10070, 10071)
_SECONDS_BETWEEN_RESTORES = 1.0
_SUBJECTS_LOOKED_UP_AT_ONCE = 16

# What awaits an answer: its result, event, subject and id, and when it was sent.
_Publish = tuple[Deferred, Event, bytes, bytes, float]
# The same for a record of a run: its write, index, subject and id, and when it was sent.
_RunPublish = tuple[RunWrite, int, bytes, bytes, float]


class NatsPublisher(Processor[NatsPublisherConfig]):
    def __init__(self, config: NatsPublisherConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._subject = Template(config.subject, "subject", escape_in_subject)
        self._fixed_subject = None if self._subject.constant is None else self._subject_of(None)
        self._msg_id = None if config.msg_id is None else Template(config.msg_id, "msg_id")
        self._headers = {name.encode(): Template(text, f"headers.{name}") for name, text in config.headers.items()}
        self._has_more = bool(self._headers or context.flow.tracer)
        self._ids = MessageIds(context)
        self._link = Link(context, config.domain, self._lost)
        self._domain = config.domain
        self._declared = None
        if config.stream and config.stream.create_or_update:
            from flowgen.tasks.nats.declared_stream import DeclaredStream

            self._declared = DeclaredStream(self._link, context, config.stream, config.domain)
        self._inbox = b""
        self._sent = 0
        self._waiting: dict[bytes, _Publish] = {}  # by reply subject
        self._in_runs: dict[bytes, _RunPublish] = {}
        self._sweep_timer: asyncio.TimerHandle | None = None
        self._restoring: asyncio.Task[None] | None = None
        self._unheard: dict[bytes, str] = {}  # the subjects, by reply subject, of those that wait for their cause
        self._explaining: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self._link.open(self.config.url, self.config.credentials_path)
        if self._declared is not None:
            await self._declared.apply(self._subjects_it_may_use())
        self._inbox = self._link.listen(self._take_answers, b".*")

    async def close(self) -> None:
        if self._sweep_timer is not None:
            self._sweep_timer.cancel()
        for task in (self._restoring, self._explaining):
            if task is not None:
                task.cancel()
        await self._link.close()

    def preload(self, payload: Payload) -> None:
        if isinstance(payload, Json):  # the other formats are sent as they are
            payload.json()

    def process(self, event: Event) -> Deferred:
        link = self._link
        if not link.up:
            raise TransientError("not connected to NATS")
        subject = self._fixed_subject or self._subject_of(event)
        payload = event.payload
        body = payload.json() if type(payload) is Json else wire.encode(payload)
        kept = self.context.kept
        id = (
            (kept and kept.get(event))
            or (self._msg_id and _header_value(self._msg_id, event))
            or self._ids.of(event, subject, body)
        )
        headers = b"NATS/1.0\r\nNats-Msg-Id: %b\r\n%b\r\n" % (id, self._more_headers(event) if self._has_more else b"")
        size = len(headers) + len(body)
        if size > link.max_payload:
            raise PermanentError(
                f"the message has {size:,} bytes with its headers, and the server's max_payload is {link.max_payload:,}"
            )
        self._sent += 1
        reply = b"%b.%d" % (self._inbox, self._sent)
        link.send(b"HPUB %b %b %d %d\r\n%b%b\r\n" % (subject, reply, len(headers), size, headers, body))
        deferred = Deferred()
        self._waiting[reply] = (deferred, event, subject, id, monotonic())
        if self._sweep_timer is None:
            self._sweep_later()
        return deferred

    def write_run(self, run: Run, write: RunWrite) -> int:
        link, bodies = self._link, run.texts()
        if not link.up:
            return 0
        subjects, own_ids, more = self._render(run, len(bodies))
        ids = self._ids.of_run(run, subjects, bodies)
        if own_ids:
            ids = [own or id for own, id in zip(own_ids, ids, strict=True)]
        commands, in_runs, now = [], self._in_runs, monotonic()
        inbox, sent, most = self._inbox, self._sent + 1, link.max_payload
        for index, (subject, id, others, body) in enumerate(zip(subjects, ids, more, bodies, strict=False)):
            headers = b"NATS/1.0\r\nNats-Msg-Id: %b\r\n%b\r\n" % (id, others)
            if (size := len(headers) + len(body)) > most:
                break
            reply = b"%b.%d" % (inbox, sent + index)
            commands.append(b"HPUB %b %b %d %d\r\n%b%b\r\n" % (subject, reply, len(headers), size, headers, body))
            in_runs[reply] = (write, index, subject, id, now)
        self._sent += len(commands)
        link.send(b"".join(commands))
        if self._sweep_timer is None:
            self._sweep_later()
        return len(commands)

    def _render(self, run: Run, count: int) -> tuple[list[bytes], list[bytes | None], list[bytes]]:
        """The subject, own id and further headers of each record, up to the first for which a template fails."""
        if self._fixed_subject and not self._msg_id and not self._has_more:
            return [self._fixed_subject] * count, [], [b""] * count
        subjects, own_ids, more = [], [], []
        for event in map(run.preview, range(count)):
            try:
                subject = self._fixed_subject or self._subject_of(event)
                own_id = None if self._msg_id is None else _header_value(self._msg_id, event)
                others = self._more_headers(event)
            except Exception:  # `process` meets that error again, and fails the event with it
                break
            subjects.append(subject)
            own_ids.append(own_id)
            more.append(others)
        return subjects, own_ids, more

    def _subject_of(self, event: Event | None) -> bytes:
        subject = self._subject.text(event)
        try:
            if event is not None and self._subject.is_lone and "{{{" not in self.config.subject:
                escape_in_subject(subject, "")
            return check_subject(subject).encode()
        except ValueError as error:
            raise PermanentError(f"subject {subject[:100]!r}: {error}") from None

    def _subjects_it_may_use(self) -> str | None:
        if self._fixed_subject:
            return self._fixed_subject.decode()
        start = re.match(r"[^{]+\.", self.config.subject)
        return start and f"{start[0]}>"

    def _more_headers(self, event: Event) -> bytes:
        trace = self.context.trace_of(event.meta) if self.context.flow.tracer else {}
        values: dict[bytes, bytes | None] = {name.encode(): text.encode() for name, text in trace.items()}
        values |= {name: _header_value(template, event) for name, template in self._headers.items()}
        return b"".join(b"%b: %b\r\n" % (name, value) for name, value in values.items() if value is not None)

    def _take_answers(self, messages: list[Message]) -> None:
        in_runs, domain = self._in_runs, self._domain
        stored: dict[RunWrite, dict[int, dict[str, Any]]] = {}
        for reply, _, headers, body in messages:
            if reply in in_runs:
                try:
                    answer = orjson.loads(body)
                    is_stored = answer["stream"] and answer["seq"] and "error" not in answer
                except (ValueError, KeyError, TypeError):
                    is_stored = False
                if is_stored and (not domain or answer.get("domain") == domain):
                    write, index, _, _, _ = in_runs.pop(reply)
                    if write in stored:
                        stored[write][index] = answer
                    else:
                        stored[write] = {index: answer}
                    continue
                self._take_out_of_run(reply)
            self._answered(reply, headers, body)
        for write, answers in stored.items():
            write.succeed(list(answers), functools.partial(_output_at, answers))

    def _take_out_of_run(self, reply: bytes) -> None:
        write, index, subject, id, sent_at = self._in_runs.pop(reply)
        event, deferred = write.take_out(index)
        self._waiting[reply] = (deferred, event, subject, id, sent_at)

    def _answered(self, reply: bytes, headers: bytes, body: bytes) -> None:
        publish = self._waiting.get(reply)
        if publish is None:  # it timed out
            return
        deferred, event, subject, _id, _sent_at = publish
        try:
            answer: dict[str, Any] = orjson.loads(body)
            if "error" in answer:
                refusal = answer["error"]
                kind = PermanentError if refusal.get("err_code") in _NEVER_ACCEPTED else TransientError
                self._fail(reply, kind(f"the stream refused the message: {refusal.get('description')}"))
                return
            result = _result(answer)
        except (ValueError, KeyError, TypeError, AttributeError):
            # Anything else came from some other subscriber of the subject, and the stream's answer may still follow.
            if headers.startswith(b"NATS/1.0 503"):
                self._unheard[reply] = subject.decode()
                if self._explaining is None or self._explaining.done():
                    self._explaining = asyncio.create_task(self._fail_unheard())
            return
        if self._domain and result["domain"] != self._domain:  # another domain has a stream for the subject too
            return
        del self._waiting[reply]
        deferred.succeed(self.output(event, Json(result)))

    def _fail(self, reply: bytes, error: Exception) -> None:
        deferred, event, _, id, _ = self._waiting.pop(reply)
        self.context.progress(event, lambda: id)  # the stream may have the message, so a retry must have the same id
        deferred.fail(error)

    async def _fail_unheard(self) -> None:
        while self._unheard:
            batch, self._unheard = self._unheard, {}
            subjects = list(dict.fromkeys(batch.values()))[:_SUBJECTS_LOOKED_UP_AT_ONCE]
            found = await asyncio.gather(*(why_unheard(self._link, subject) for subject in subjects))
            causes = dict(zip(subjects, found, strict=True))
            self._restore_stream_soon()
            for reply, subject in batch.items():
                if reply in self._waiting:
                    self._fail(reply, TransientError(causes.get(subject) or unheard(subject)))

    def _restore_stream_soon(self) -> None:
        if self._declared is not None and (self._restoring is None or self._restoring.done()):
            self._restoring = asyncio.create_task(self._restore())

    async def _restore(self) -> None:
        """The server may have come back empty, or someone may have deleted the stream."""
        try:
            if (stream := self._declared) and await stream.create_if_missing(self._subjects_it_may_use()):
                self.log.warning("The stream was gone, so it has been created again", stream=stream.name)
        except FlowgenError as error:
            self.context.log_failure("Cannot make sure of the stream", describe(error), logging.WARNING)
        await asyncio.sleep(_SECONDS_BETWEEN_RESTORES)

    def _sweep_later(self) -> None:
        """One timer stands in for a timeout on each message."""
        self._sweep_timer = asyncio.get_running_loop().call_later(min(self.config.ack_timeout / 4, 1), self._sweep)

    def _sweep(self) -> None:
        timeout = self.config.ack_timeout
        too_old = monotonic() - timeout
        for reply in [reply for reply, (*_, sent_at) in self._in_runs.items() if sent_at < too_old]:
            self._take_out_of_run(reply)
        where = f" in the domain '{self._domain}'" if self._domain else ""
        for reply in [reply for reply, (*_, sent_at) in self._waiting.items() if sent_at < too_old]:
            self._restore_stream_soon()  # with another subscriber on the subject, a missing stream is only silent
            self._fail(reply, TransientError(f"no stream{where} confirmed the message within {timeout:g}s"))
        self._sweep_timer = None
        if self._waiting or self._in_runs:
            self._sweep_later()

    def _lost(self) -> None:
        for reply in list(self._in_runs):
            self._take_out_of_run(reply)
        for reply in list(self._waiting):
            self._fail(reply, TransientError("the connection to NATS was lost before the message was confirmed"))


def _result(answer: dict[str, Any]) -> dict[str, Any]:
    return {
        "stream": answer["stream"],
        "sequence": answer["seq"],
        "domain": answer.get("domain", ""),
        "duplicate": answer.get("duplicate", False),
    }


def _output_at(answers: dict[int, dict[str, Any]], index: int) -> Payload:
    return Json(_result(answers[index]))


def _header_value(template: Template, event: Event) -> bytes | None:
    text = template.optional_text(event)
    try:
        return None if text is None else check_header_value(text).strip(" \t").encode()
    except ValueError as error:
        raise PermanentError(f"{template.field}: the value {error}") from None
