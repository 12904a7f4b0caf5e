"""A processor's result that a callback supplies later."""

from typing import Protocol, final

from flowgen.events.event import Event


class Waiter(Protocol):
    def succeed(self, output: Event | None) -> None: ...

    def resolve(self, output: Event | None, error: BaseException | None) -> None: ...

    def crash(self, fault: BaseException) -> None: ...

    def orphan(self) -> None:
        """Its `Deferred` is gone unsettled. The garbage collector may call this, from any thread."""


@final
class Deferred:
    """Return one from `process`, and call `succeed` or `fail` on it from the event loop. It saves a coroutine.

    The first call counts, even one made before `process` has returned. Dropping it unsettled fails the attempt.
    """

    __slots__ = ("result", "waiter")

    def __init__(self) -> None:
        self.waiter: Waiter | None = None
        self.result: tuple[Event | None, BaseException | None] | None = None

    def succeed(self, output: Event | None) -> None:
        """Passes the event on, or filters with None."""
        if self.result is None:
            self.result = (output, None)
            if self.waiter is not None:
                try:  # this is `resolve`, less a call
                    self.waiter.succeed(output)
                except BaseException as fault:
                    self.waiter.crash(fault)

    def fail(self, error: BaseException) -> None:
        """Ends the attempt as if `process` had raised the error."""
        if self.result is None:
            self.result = (None, error)
            if self.waiter is not None:
                self.waiter.resolve(None, error)

    def __del__(self) -> None:
        if self.result is None and self.waiter is not None:
            self.waiter.orphan()
