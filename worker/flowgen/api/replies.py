"""The results that go back to a caller who is waiting for the flow."""

from flowgen.api.callers import Caller
from flowgen.errors import PermanentError, describe
from flowgen.events.payloads import Bytes, Partial, Payload

MAX_REPLIES = 10_000
MAX_REPLY_BYTES = 64 * 2**20


class Replies:
    """Keeps the outputs of the replying leaf: of the leaves that emit anything, the last in the file."""

    __slots__ = ("_bytes", "_leaf", "_refusal", "_results", "caller")

    def __init__(self, caller: Caller | None = None) -> None:
        self.caller = caller
        self._leaf = -1
        # Not the events: they point back at the ack that holds this, and a cycle waits for the garbage collector.
        self._results: list[tuple[tuple[int, ...], Payload]] = []
        self._bytes = 0
        self._refusal: str | None = None

    def add(self, leaf: int, position: tuple[int, ...], payload: Payload) -> None:
        """The engine calls it with each output of a leaf."""
        if type(payload) is Partial:
            return
        if leaf > self._leaf:
            self._leaf, self._results, self._bytes, self._refusal = leaf, [], 0, None
        elif leaf < self._leaf or self._refusal:
            return
        try:
            self._bytes += len(payload.content if type(payload) is Bytes else payload.json())
        except Exception as error:
            self._refusal = describe(error)
        self._results.append((position, payload))
        if len(self._results) > MAX_REPLIES or self._bytes > MAX_REPLY_BYTES:
            self._refusal = f"the reply has more than {MAX_REPLIES:,} results or {MAX_REPLY_BYTES >> 20} MiB"
            self._results = []

    def pass_to(self, other: "Replies", position: tuple[int, ...]) -> None:
        """Hands the results of a batch to its one source message."""
        for within, payload in self._results:
            other.add(self._leaf, position + within, payload)
        if self._refusal and self._leaf >= other._leaf:
            other._leaf, other._refusal = self._leaf, self._refusal

    def payloads(self) -> list[Payload]:
        """In the order in which their ancestors were emitted. Raises rather than give only some."""
        if self._refusal:
            raise PermanentError(self._refusal)
        if len(self._results) == 1:
            return [self._results[0][1]]
        return [payload for _, payload in sorted(self._results, key=lambda result: result[0])]
