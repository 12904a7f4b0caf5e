"""A flow's `dead_letter` chain: the source at its head, and the way in which other sources' messages reach it."""

import dataclasses

from flowgen.api.config import SourceConfig
from flowgen.api.inlet import Inlet
from flowgen.api.task import Source
from flowgen.delivery import dead_letter_format
from flowgen.delivery.dead_letter_format import Message, Verdict
from flowgen.engine.entrance import Entrance, MessageAck
from flowgen.errors import describe
from flowgen.events.event import Failure

NAME = "dead_letter"


class DeadLetterConfig(SourceConfig):
    after: int = 1
    waits_out_outages: bool = False


class DeadLetter(Source[DeadLetterConfig]):
    async def run(self, inlet: Inlet) -> None:
        """Returning tells a buffer in the chain not to wait for more, since each letter holds up its source."""


class DeadLetters:
    """The chain, as one source sees it."""

    def __init__(self, chain: Entrance, source: Entrance) -> None:
        self.config: DeadLetterConfig = chain.source.config
        self._chain = chain
        self._context = source.context

    def send(self, delivery: MessageAck, message: Message, verdict: Verdict) -> None:
        """The delivery succeeds only if the chain does. The message is never to blame for its letter's failure."""
        context = self._context

        def settled(letter: MessageAck) -> None:
            if letter.failure is None:
                cause = {"failed_task": verdict.failure.task, "error": verdict.failure.message}
                context.log.warning("Dead-lettered a message", id=message.id, deliveries=verdict.deliveries, **cause)
                context.stats.dead_lettered += 1
                context.stats.acked_undelivered += 1
                context.stats.resolved[verdict.failure.task] += 1
                context.stats.last_loss = verdict.failure
            delivery.finish(letter.failure and dataclasses.replace(letter.failure, alone=False))

        try:
            letter = dead_letter_format.write(context.flow.name, context.name, message, verdict)
        except Exception as error:
            failure = Failure(NAME, f"cannot write its dead letter: {describe(error)}", permanent=False, alone=False)
            context.log_failure("Task failed", failure.message, task=NAME, id=message.id)
            delivery.finish(failure)
            return
        meta = {key: value for key, value in (message.meta or {}).items() if key == "correlation_id"}
        self._chain.submit(letter, settled, id=message.id and f"{context.name}-{message.id}", meta=meta)
