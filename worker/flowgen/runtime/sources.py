"""Keeps one source running, and winds it down."""

import asyncio
import time
from typing import Any

from flowgen.api import Source
from flowgen.api.retry import reconnect_wait
from flowgen.delivery.inlet import SourceInlet
from flowgen.errors import describe, is_transient

# A source that has run this long since its last error counts as recovered.
_STEADY_SECONDS = 5.0
_DISCONNECTED = "SourceDisconnected"


async def pull(source: Source[Any], inlet: SourceInlet) -> None:
    """Runs the source until it has finished or is cancelled. Either way, the buffers below are then told."""
    loop = asyncio.get_running_loop()
    failures = 0
    inlet.set_exhausted(False)
    try:
        while True:
            began = time.monotonic()
            steady = loop.call_later(_STEADY_SECONDS, source.context.recover, _DISCONNECTED)
            try:
                await source.run(inlet)
                return
            except Exception as error:
                if not is_transient(error):
                    raise
                source.context.report(_DISCONNECTED, describe(error))
            finally:
                steady.cancel()
            failures = 1 if time.monotonic() - began > _STEADY_SECONDS else failures + 1
            await asyncio.sleep(reconnect_wait(failures))
    finally:
        inlet.set_paused(False)
        inlet.set_exhausted(True)


async def finish(source: Source[Any], inlet: SourceInlet) -> None:
    """Sends the last acks and writes the cursors."""
    try:
        await source.finish()
    except Exception as error:
        source.log.warning("Could not send the last acks, so some messages may repeat", error=describe(error))
    await inlet.cursors.close()
