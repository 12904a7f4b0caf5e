"""Apart from the cache, so that a flow with no registry need not load that."""

import asyncio


class Pending(Exception):
    """A schema is being fetched. Ask again once `lookup` is done."""

    def __init__(self, lookup: asyncio.Task[None]) -> None:
        self.lookup = lookup
