"""Keeps one source running, and winds it down."""

import asyncio
import time
from typing import Any

from flowgen.api import Source
from flowgen.api.context import DISCONNECTED
from flowgen.api.retry import reconnect_wait
from flowgen.delivery.inlet import SourceInlet
from flowgen.engine.supervisor import without_exit
from flowgen.errors import describe, is_transient

# After this long with no error, the waits between attempts start again from the shortest.
_STEADY_SECONDS = 5.0


async def pull(source: Source[Any], inlet: SourceInlet) -> None:
    """Runs the source until it has finished or is cancelled. Either way, the buffers below are then told."""
    loop = asyncio.get_running_loop()
    failures = 0
    inlet.set_exhausted(False)
    try:
        while True:
            began = time.monotonic()
            # Not `source.connected`, since a plugin's source may well have a flag of that name.
            steady = None if source.tells_connection else loop.call_later(_STEADY_SECONDS, Source.connected, source)
            try:
                with without_exit():
                    await source.run(inlet)
                return
            except Exception as error:
                if not is_transient(error):
                    raise
                Source.disconnected(source, describe(error))
            finally:
                if steady is not None:
                    steady.cancel()
            failures = 1 if time.monotonic() - began > _STEADY_SECONDS else failures + 1
            await asyncio.sleep(reconnect_wait(failures))
    finally:
        # A source that stands by, or has finished, needs no connection.
        source.context.flow.problems.pop((source.name, DISCONNECTED), None)
        source.is_starved = False
        inlet.set_paused(False)
        inlet.set_exhausted(True)


async def finish(source: Source[Any], inlet: SourceInlet) -> None:
    """Sends the last acks and writes the cursors."""
    try:
        with without_exit():
            await source.finish()
    except Exception as error:
        source.log.warning("Could not send the last acks, so some messages may repeat", error=describe(error))
    await inlet.cursors.close()
