"""Changes a flow's cursors from outside, as its leader, so that no worker moves them meanwhile."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import NoReturn

from flowgen.errors import FlowgenError, PermanentError
from flowgen.store.interface import Store
from flowgen.store.leases import Lease, holder_name


class CursorEdit:
    """`advice` says how to stop the flow's workers."""

    def __init__(self, leases: Store, advice: str, tell: Callable[[str], None]) -> None:
        # Not the plain name: in a worker's pod, that would pass for the worker after a restart.
        self._lease = Lease(leases, f"a state edit on {holder_name()}")
        self._advice = advice
        self._tell = tell
        self._has_told = False

    async def refuse_while_held(self) -> None:
        if holder := await self._lease.live_holder(self._waiting):
            self._refuse(holder)

    @contextlib.asynccontextmanager
    async def leading(self, above_epoch: int = 0) -> AsyncIterator[int]:
        """Gives its epoch. The next leader starts at once, with a higher one."""
        await self._lease.acquire(self._refuse, above_epoch)
        try:
            yield self._lease.epoch
        finally:
            with contextlib.suppress(FlowgenError):  # it then lapses
                await self._lease.release()

    def _waiting(self, holder: str) -> None:
        if not self._has_told:
            self._has_told = True
            self._tell(f"The lease names {holder}. Waiting to see whether it is still renewed.")

    def _refuse(self, holder: str) -> NoReturn:
        raise PermanentError(f"{holder} holds the flow's lease, and would overwrite the edit; {self._advice}")
