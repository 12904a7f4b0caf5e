"""What a watermark remembers of each message that its position has not passed."""

from collections.abc import Callable
from typing import Any

from flowgen.engine.entrance import MessageAck
from flowgen.events.payloads import Payload

# Payload, subject, id, meta, timestamp and size.
_Content = tuple[Payload, str | None, str | None, dict[str, Any] | None, int | None, int]


class StreamMessage:
    __slots__ = ("content", "delivery", "position", "round")

    round: object  # only in a stream that rewinds

    def __init__(self, position: Any, content: _Content | None) -> None:
        self.position = position
        self.content = content  # None once it is done
        self.delivery: MessageAck | None = None


class UndecodedMessage(StreamMessage):
    __slots__ = ("decode",)

    decode: Callable[[], tuple[Payload, dict[str, Any]]]


class RunMember(StreamMessage):
    """A message that has left its run. The run keeps its place in the stream."""

    __slots__ = ("number", "run")

    run: Any
    number: int
