"""`when`: a Rhai expression that says whether a task takes an event."""

from types import SimpleNamespace
from typing import TYPE_CHECKING

from flowgen._rhai import CompileError, Program
from flowgen.api.runs import Run
from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.event import Event
from flowgen.events.payloads import Arrow, Json
from flowgen.scripting.explaining import Explainer
from flowgen.scripting.runs import run_each

if TYPE_CHECKING:
    from flowgen._rhai import Emitted, Outcome

_MAX_INLINE_INPUT = 64 * 2**10
_LIMITS = SimpleNamespace(
    max_operations=10_000_000,
    max_call_depth=64,
    max_string_size=16 * 2**20,
    max_array_size=1_000_000,
    max_map_size=1_000_000,
    max_expr_depth=256,
    max_function_expr_depth=128,
    max_memory=256 * 2**20,
    timeout=30.0,
)


class _NoHost:
    def __getattr__(self, name: str) -> object:
        raise PermanentError("when: it can read only the event; use a script for ctx.cache and ctx.resource")


class Condition:
    """Its tests raise `PermanentError` if the expression throws, or gives no boolean."""

    def __init__(self, code: str) -> None:
        """Raises `CompileError`."""
        program = self.program = Program(code, _LIMITS)
        if program.writes_cache or program.uses_resources:
            error = CompileError("it can read only the event; use a script for ctx.cache and ctx.resource")
            error.line = error.column = error.resource = None
            raise error
        self._needs_data, self._needs_meta = program.needs_data, program.needs_meta
        self._explainer = Explainer(program)

    def test_at_once(self, event: Event) -> bool | None:
        """None if that would hold up the event loop, so that `test` must run on a thread."""
        payload, data = event.payload, None
        if self._needs_data:
            is_slow = type(payload) is not Json and (type(payload) is Arrow or payload.is_slow_to_read())
            if is_slow or len(data := payload.json()) > _MAX_INLINE_INPUT:
                return None
        meta = json_codec.dumps(event.meta) if self._needs_meta else None
        outcome = self.program.run_inline(data, meta, event)
        return None if outcome is None else self._verdict(event, outcome, data, meta)

    def test_run(self, run: Run, seconds: float) -> list[bool]:
        """The verdicts on the first records, up to one that needs a thread or gives no boolean."""
        verdicts = []
        for text in run_each(self.program, run, seconds).results:
            if text not in (b"true", b"false"):
                break
            verdicts.append(text == b"true")
        return verdicts

    def test(self, event: Event) -> bool:
        data = event.payload.json() if self._needs_data else None
        meta = json_codec.dumps(event.meta) if self._needs_meta else None
        outcome = self.program.run(data, meta, event, _NoHost())  # type: ignore[arg-type]
        return self._verdict(event, outcome, data, meta)

    def _verdict(self, event: Event, outcome: "Outcome", data: bytes | None, meta: bytes | None) -> bool:
        if outcome[3] is not None:
            raise PermanentError(f"when: {self._explainer.explain(outcome[3], data, meta)}")
        return _truth(event, outcome[0])


def _truth(event: Event, emitted: "list[Emitted]") -> bool:
    text = (emitted[0][0] or event.payload.json()).strip() if emitted else b"null"
    if text in (b"true", b"false"):
        return text == b"true"
    kind = json_codec.type_name(json_codec.loads(text))
    hint = "; a missing field is (), so compare it, as in event.data.paid == true" if text == b"null" else ""
    raise PermanentError(f"when: it gave {kind}, not true or false{hint}")
