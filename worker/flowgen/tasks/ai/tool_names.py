"""Stand-ins for tool names that providers refuse. MCP allows dots and 128 characters, and OpenAI neither."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

from flowgen.tasks.ai.messages import Message

_LONGEST = 64
_UNFIT = re.compile(r"[^A-Za-z0-9_-]")


class ToolNames:
    """A stand-in comes from a hash of its name, so it is the same in every turn of a conversation."""

    def __init__(self, options: dict[str, Any]) -> None:
        """Puts the stand-ins into litellm's arguments."""
        holders = list(_holders(options))
        names = {holder["name"] for holder in holders}
        stand_ins: dict[str, str] = {}
        for name in sorted(names):
            if len(name) > _LONGEST or _UNFIT.search(name):
                stand_ins[name] = _stand_in(name, names)
                names.add(stand_ins[name])
        for holder in holders:
            holder["name"] = stand_ins.get(holder["name"], holder["name"])
        self._originals = {stand_in: name for name, stand_in in stand_ins.items()}

    def restore(self, answer: Message) -> None:
        for holder in _holders({"messages": [answer]}):
            holder["name"] = self._originals.get(holder["name"], holder["name"])


def _holders(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Every object whose `name` is a tool's."""
    calls = (call for message in options["messages"] for call in message.get("tool_calls") or ())
    uses = (*options.get("tools", ()), options.get("tool_choice"), *calls)
    functions = (use["function"] for use in uses if isinstance(use, dict))
    results = (message for message in options["messages"] if message["role"] == "tool")
    return (holder for holder in (*functions, *results) if isinstance(holder.get("name"), str))


def _stand_in(name: str, taken: set[str]) -> str:
    digest = hashlib.sha256(name.encode())
    while True:
        ending = f"_{digest.hexdigest()[:8]}"
        if (candidate := _UNFIT.sub("_", name)[: _LONGEST - len(ending)] + ending) not in taken:
            return candidate
        digest.update(b"_")
