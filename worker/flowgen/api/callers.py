"""Who waits for a message's result. It travels with the ack, so no script can read or forge it."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


@dataclass(frozen=True)
class User:
    """A caller who has logged in."""

    id: str
    claims: dict[str, Any]
    token: str = field(repr=False)

    def as_meta(self) -> dict[str, Any]:
        """The id and the claims, without the token."""
        return {"user_id": self.id, "claims": self.claims}


class Progress(NamedTuple):
    """For a tool, `text` is its name and `arguments` their JSON text."""

    task: str
    kind: Literal["text", "reasoning", "tool"]
    text: str
    arguments: str = ""


class Caller:
    """Who sent a request and waits for its result. `TaskContext.caller_of` gives it."""

    def __init__(self, user: User | None, listening: bool = False) -> None:
        self.user = user
        self.listening = listening
        self.untold: deque[Progress] = deque()
        self.news = asyncio.Event()

    def tell(self, progress: Progress) -> None:
        """Passes on news of the work, if the caller listens for it."""
        if self.listening:
            self.untold.append(progress)
            self.news.set()
