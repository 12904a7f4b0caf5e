"""The default `Nats-Msg-Id`, which makes a stream drop repeats of an event and nothing else.

An inherited id cannot be used as it is: the events of one message share it, and the source stream already knows it.
"""

import hashlib
import itertools
import secrets

from flowgen.api import IdempotencyKey, Run, TaskContext
from flowgen.events.event import Event
from flowgen.tasks.nats.wire import Place


class MessageIds:
    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._digest = hashlib.blake2b(f"{context.flow.identity}\0{context.name}".encode(), digest_size=16)
        self._prefix = secrets.token_hex(12).encode()
        self._numbers = itertools.count()

    def of(self, event: Event, subject: bytes, body: bytes) -> bytes:
        # Only the id that a source gave names one message. A task's id may name a record, which may change back.
        if event.id and (key := self._context.idempotency_key(event)) and key.id == event.id:
            name = self._name(key, subject, body)
            return b"%b-%d" % (name, self._context.occurrence(event, name))
        return b"%b-%d" % (self._prefix, next(self._numbers))

    def of_run(self, run: Run, subjects: list[bytes], bodies: list[bytes]) -> list[bytes]:
        """What `of` gives for each record, which is always the first of its message."""
        prefix, numbers = self._prefix, self._numbers
        keys = run.idempotency_keys() or itertools.repeat(None)
        return [
            b"%b-1" % self._name(key, subject, body) if key and key.id else b"%b-%d" % (prefix, next(numbers))
            for subject, body, key in zip(subjects, bodies, keys, strict=False)
        ]

    def _name(self, key: IdempotencyKey, subject: bytes, body: bytes) -> bytes:
        digest = self._digest.copy()
        if type(key.place) is Place:  # whoever published it chose that id, and may have used it before
            digest.update(b"\0%b.%b" % key.place)
        digest.update(b"\0%b\0%b\0%b" % (key.id.encode(), subject, body))
        return digest.hexdigest().encode()
