"""What every source that answers callers does: it guards its door, and follows each request through the flow."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Any, TypeVar

from flowgen.api import Caller, Inlet, Progress, Replies, Source, SourceConfig
from flowgen.errors import PermanentError
from flowgen.events.payloads import Payload
from flowgen.serving import answers
from flowgen.serving.access import Access
from flowgen.serving.admission import Admission
from flowgen.serving.listeners import Listener, Listeners
from flowgen.serving.routes import Route

Config = TypeVar("Config", bound=SourceConfig)

_HEARTBEAT_SECONDS = 10.0


class FlowFailed(Exception):
    def __init__(self, message: str, for_caller: str | None = None) -> None:
        super().__init__(message)
        self.for_caller = for_caller


class ServingSource(Source[Config]):
    # Callers beyond the window are refused rather than left at a broker, so it has room for a burst.
    window = 1024
    max_body_bytes = 0
    access: Access
    listener: Listener
    admission: Admission | None = None
    route: Route[Any] | None = None

    @property
    def owner(self) -> str:
        return f"task '{self.name}' of flow '{self.context.flow.identity}'"

    @property
    def has_room(self) -> bool:
        return self.admission is not None and self.admission.has_room

    async def listen(self, credentials_path: str | None = None, needs_user: bool = False) -> None:
        """The port opens only once every check on its callers is in place."""
        section = self.config.listener or ""
        listeners = self.context.flow.per_worker.get(Listeners)
        self.access = await listeners.access(section, credentials_path, needs_user, self.context)
        self.listener = await listeners.open(section)

    async def server_access(self) -> Access:
        """The checks for the routes that it shares with the listener's other tasks."""
        listeners = self.context.flow.per_worker.get(Listeners)
        return await listeners.access(self.config.listener or "", None, False, self.context)

    async def run(self, inlet: Inlet) -> None:
        admission = self.admission = Admission(
            inlet, self.context, self.listener.settings, self.max_body_bytes, self.config.max_bytes
        )
        try:
            await asyncio.Event().wait()
        finally:
            admission.stop()

    async def close(self) -> None:
        if self.admission is not None:
            self.admission.stop()
        if self.route is not None:
            self.route.remove(self)
            self.route = None

    def count_refusal(self, refusal: answers.Refusal) -> None:
        self.context.stats.refused[refusal.status] += 1

    async def follow(
        self, payload: Payload, size: int, meta: dict[str, Any], replies: Replies, timeout: float | None
    ) -> AsyncGenerator[Progress | None]:
        """Submits a request, and gives its progress until it ends. None comes now and then once the flow has taken it.

        Raises `Refusal` if the flow did not take it, `TimedOut` or `FlowFailed`.
        """
        admission, caller = self.admission, replies.caller or Caller(None)
        try:
            if admission is None:
                raise answers.not_running()
            admission.check_room(size)
        except answers.Refusal as refusal:
            self.count_refusal(refusal)
            raise
        if caller.user:
            meta["auth"] = caller.user.as_meta()
        delivery = admission.submit(payload, size, meta, replies)
        waiting = asyncio.create_task(admission.wait(delivery, timeout))
        waiting.add_done_callback(lambda done: done.cancelled() or done.exception())  # its caller may have left
        waiting.add_done_callback(lambda _: caller.news.set())
        try:
            while caller.untold or not waiting.done():
                if caller.untold:
                    yield caller.untold.popleft()
                    continue
                caller.news.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_HEARTBEAT_SECONDS):
                        await caller.news.wait()
                if not caller.news.is_set() and not delivery.is_waiting:
                    yield None
        finally:
            caller.listening = False
            waiting.cancel()
            delivery.withdraw()
        waiting.result()
        if delivery.withdrawn:
            raise answers.too_busy() if admission.open else answers.not_running()
        if delivery.failure is not None:
            raise FlowFailed(delivery.failure.message, delivery.failure.for_caller)


def results_of(replies: Replies) -> list[Payload]:
    try:
        return replies.payloads()
    except PermanentError as error:
        raise FlowFailed(f"the flow finished, but its result cannot be returned: {error}") from None
