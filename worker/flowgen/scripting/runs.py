"""One call into Rhai for the records of a run."""

import contextlib
from typing import TYPE_CHECKING, NamedTuple, Protocol

from flowgen._rhai import Program
from flowgen.events import json_codec
from flowgen.events.event import Event

if TYPE_CHECKING:
    from flowgen._rhai import Outcome


class _Run(Protocol):
    def __len__(self) -> int: ...

    def texts(self) -> list[bytes]: ...

    def preview(self, index: int) -> Event: ...


class Calls(NamedTuple):
    texts: list[bytes]  # what the program was given
    metas: list[bytes] | None
    # Of the first records: the new text, the given one itself if the data is unchanged, or None if it is filtered.
    results: list[bytes | None]
    odd: "Outcome | None"  # of the record after those, if that was run


def run_each(program: Program, run: _Run, seconds: float) -> Calls:
    texts = run.texts() if program.needs_data else [b""] * len(run)
    metas = envelopes = None
    if program.needs_meta or program.needs_envelope:
        events = [run.preview(index) for index in range(len(texts))]
        envelopes = events if program.needs_envelope else None
        if program.needs_meta:
            metas = []
            with contextlib.suppress(Exception):  # that record meets the error again as an event, and fails with it
                for event in events:
                    metas.append(json_codec.dumps(event.meta))
            if len(metas) < len(texts):
                texts, envelopes = texts[: len(metas)], envelopes and envelopes[: len(metas)]
    try:
        return Calls(texts, metas, *program.run_each(texts, metas, envelopes, seconds))
    except (ValueError, TypeError, OverflowError):  # an envelope that Rhai cannot take; the calls had no effects
        return Calls(texts, metas, [], None)
