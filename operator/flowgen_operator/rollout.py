"""Whose turn it is to take a new worker image or new defaults.

The Flows' own records are the truth. This is a view of them all, which a new operator reads before it gives a turn.
"""

import asyncio
import itertools
from collections.abc import Callable

from flowgen.flows.resource import ROLE_LABEL
from flowgen_operator.api import Api
from flowgen_operator.builders.records import Turn, stored_record
from flowgen_operator.names import DEFAULTS_ROLE, FLOW_LABEL, Key
from flowgen_operator.options import Options


class Rollout:
    def __init__(self, api: Api, options: Options, enqueue: Callable[[Key], None]) -> None:
        self.defaults_for = options.defaults_for
        self._api = api
        self._namespaces = options.namespaces
        self._limit = options.rollout_max_concurrent
        self._enqueue = enqueue
        self._turns: dict[Key, Turn] = {}
        # In order of arrival: whether each has pods, and what it was told.
        self._waiting: dict[Key, tuple[bool, str]] = {}
        # Whether a pod has been ready on the present defaults, with the present image.
        self._is_proven = False
        self._is_loaded = False
        self._loading = asyncio.Lock()

    async def load(self) -> None:
        async with self._loading:
            if self._is_loaded:
                return
            for namespace in self._namespaces or [""]:
                for item in await self._api.find("ConfigMap", namespace, f"{ROLE_LABEL}={DEFAULTS_ROLE}"):
                    metadata, record = item["metadata"], stored_record(item)
                    if record and record.turn and FLOW_LABEL in metadata["labels"]:
                        key = Key(metadata["namespace"], metadata["labels"][FLOW_LABEL])
                        self._turns[key] = record.turn
                        self._enqueue(key)  # it may have been deleted
            self._is_loaded = True

    def ask(self, key: Key, *, has_pods: bool, was_ready: bool) -> str | None:
        """Why the Flow must wait. If it need not and has pods, the turn is now its own."""
        if obstacle := self._obstacle(has_pods):
            self._waiting[key] = (has_pods, obstacle)
        elif has_pods:
            self._turns[key] = Turn(was_ready=was_ready)
        return obstacle

    def note(self, key: Key, turn: Turn | None = None, *, waits: bool = False, proves: bool = False) -> None:
        before = (self._turns.get(key), key in self._waiting, self._is_proven)
        if turn:
            self._turns[key] = turn
        else:
            self._turns.pop(key, None)
        if not waits:
            self._waiting.pop(key, None)
        self._is_proven |= proves
        if before != (turn, key in self._waiting, self._is_proven):
            self._wake()

    def _obstacle(self, has_pods: bool) -> str | None:
        if failed := [(key, turn.failure) for key, turn in self._turns.items() if turn.failure]:
            return "The rollout is halted, since the Flow {} failed on them with {}.".format(*min(failed))
        if not has_pods:
            return None if self._is_proven else "It has no pod, so it waits until another Flow's is ready on them."
        if self._limit and len(self._turns) >= self._limit:
            return f"It waits for its turn; Flows take them {self._limit} at a time."
        return None

    def _wake(self) -> None:
        """Those for which the answer has changed, but no more than there are turns to give."""
        answers = {has_pods: self._obstacle(has_pods) for has_pods in (True, False)}
        changed = [(key, has_pods) for key, (has_pods, told) in self._waiting.items() if answers[has_pods] != told]
        for key, has_pods in changed:
            if answers[has_pods] or not has_pods:
                self._enqueue(key)
        if not answers[True]:
            free = self._limit - len(self._turns) if self._limit else None
            for key in itertools.islice((key for key, has_pods in changed if has_pods), free):
                self._enqueue(key)
