"""Names a job so that a redelivered message finds the job that it has already started."""

import hashlib
import secrets

import orjson

from flowgen.api import TaskContext
from flowgen.events.event import Event
from flowgen.tasks.bigquery.connection import Resource


class JobNames:
    def __init__(self, context: TaskContext) -> None:
        self._task = (context.flow.identity, context.name)
        self._context = context

    def of(self, event: Event, work: Resource, afresh: bool) -> str:
        """Only the id that a source gave tells a redelivery from a new message that asks for the same work."""
        key = self._context.idempotency_key(event)
        if afresh or key is None:
            return f"flowgen_{secrets.token_hex(20)}"
        place = key.place and repr(key.place)
        digest = hashlib.sha256(orjson.dumps([self._task, key.id, place, work], option=orjson.OPT_SORT_KEYS))
        name = digest.hexdigest()[:40]
        return f"flowgen_{name}_{self._context.occurrence(event, name)}"
