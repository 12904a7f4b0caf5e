"""What every key-value backend offers.

Any string is a key. An outage raises `TransientError`, so it never looks like a missing key.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from flowgen.errors import TransientError

if TYPE_CHECKING:
    from flowgen.store.file_lock import FileLock

# What a command may do to a state file. Only "create" makes one that is missing.
Access = Literal["read", "write", "create"]


class StateWithheld(TransientError):
    """The store answers, but the flow must not use it yet. `why` follows the words "The flow"."""

    def __init__(self, reason: str, why: str) -> None:
        super().__init__(f"The flow {why}")
        self.reason = reason
        self.why = why


class Entry(NamedTuple):
    value: bytes
    revision: int
    expires: float | None = None  # Unix time


class Change(NamedTuple):
    key: str
    value: bytes | None  # None: deleted


class Store(ABC):
    @abstractmethod
    async def get(self, key: str) -> Entry | None:
        """None when the key is missing or has expired."""

    @abstractmethod
    async def put(self, key: str, value: bytes, ttl: float | None = None) -> None:
        """Returns once the value is stored. `ttl` is in seconds."""

    @abstractmethod
    async def compare_and_set(
        self, key: str, value: bytes, revision: int | None, ttl: float | None = None
    ) -> int | None:
        """Writes if the key is still at `revision` (None: still missing). Returns the new revision, else None."""

    @abstractmethod
    async def delete(self, key: str) -> None:
        """A missing key is no error."""

    @abstractmethod
    async def list(self, prefix: str = "") -> list[str]:
        """The live keys that start with `prefix`, sorted."""

    @abstractmethod
    def watch(self, prefix: str = "") -> AsyncGenerator[Change, None]:
        """The present entries under `prefix`, then puts and deletes. Quick changes of a key may show as the last."""

    def lock(self) -> "FileLock | None":
        """The flow's lock, if all who use the store are on one machine. It shows whether a lease's holder is alive."""
        return None


@dataclass(frozen=True)
class FlowState:
    """The stores of one flow. Their keys are the flow's own, so they need no prefix."""

    cache: Store
    cursors: Store
    leases: Store


class Backend(ABC):
    @abstractmethod
    async def open(self, identity: str) -> FlowState:
        """Reaches the store, or raises."""

    async def close(self) -> None:  # noqa: B027 - not every backend holds a connection
        pass
