"""One request to the gateway and the flow's answer to it, whichever protocol they are in."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from flowgen.api import Progress
from flowgen.errors import PermanentError
from flowgen.events.payloads import Payload
from flowgen.tasks.ai import messages


class Reply(NamedTuple):
    text: str
    tool_calls: list[dict[str, Any]]
    usage: dict[str, int] | None
    finish_reason: str


def reply_of(results: list[Payload]) -> Reply:
    """Several results are joined in order. The pieces of a stream are left out, as its last event has all of them."""
    texts, calls, usage, reason = [], [], None, "stop"
    for data in (result.view() for result in results):
        data = data if isinstance(data, dict) else {"text": data}
        if data.get("is_final") is False:
            continue
        text = data.get("text", data.get("content"))
        if not isinstance(text, str) and not (text is None and data.get("tool_calls")):
            raise PermanentError("the flow's result must be text, or have `text` or `tool_calls`")
        if not messages.are_tool_calls(data.get("tool_calls") or []):
            raise PermanentError("each of the flow's tool_calls needs id, function.name and function.arguments")
        texts.append(text or "")
        calls += [{"type": "function", **call} for call in data.get("tool_calls") or []]
        usage = _added(usage, data.get("usage"))
        if data.get("finish_reason") in ("length", "content_filter"):
            reason = data["finish_reason"]
    return Reply("".join(texts), calls, usage, "tool_calls" if calls and reason == "stop" else reason)


def _added(total: dict[str, int] | None, usage: Any) -> dict[str, int] | None:
    names = ("prompt_tokens", "completion_tokens")
    if not isinstance(usage, dict) or not all(type(usage.get(name)) is int for name in names):
        return total
    counts = {name: usage[name] + (total[name] if total else 0) for name in names}
    return {**counts, "total_tokens": sum(counts.values())}


class Exchange(ABC):
    """Making one raises `PermanentError` for a bad request."""

    protocol: ClassVar[str]
    messages: list[messages.Message]
    tools: Any
    tool_choice: Any
    max_tokens: Any

    def __init__(self, request: dict[str, Any], model: str) -> None:
        self.streams = request.get("stream") is True
        self._temperature = request.get("temperature")

    def event_data(self, model: str | None) -> dict[str, Any]:
        if self.max_tokens is not None and (type(self.max_tokens) is not int or self.max_tokens < 1):
            raise PermanentError("max_tokens must be a whole number above zero")
        if self._temperature is not None and type(self._temperature) not in (int, float):
            raise PermanentError("temperature must be a number")
        system = (messages.text_of(item["content"]) for item in self.messages if item["role"] in messages.SYSTEM_ROLES)
        data = {
            "prompt": messages.as_prompt(self.messages, users_only=self.protocol == "anthropic"),
            "stream": self.streams,
            "system_prompt": "\n\n".join(system) or None,
            "model": model,
            "temperature": self._temperature,
            "max_tokens": self.max_tokens,
            "messages": self.messages,
            "tools": self.tools or None,
            "tool_choice": self.tool_choice,
        }
        return {key: value for key, value in data.items() if value is not None}

    @staticmethod
    @abstractmethod
    def error(status: int, message: str) -> dict[str, Any]: ...

    @abstractmethod
    def whole(self, reply: Reply) -> dict[str, Any]: ...

    @abstractmethod
    def opening(self) -> bytes: ...

    @abstractmethod
    def progress(self, progress: Progress) -> bytes: ...

    @abstractmethod
    def closing(self, reply: Reply) -> bytes:
        """All that follows the text."""

    @abstractmethod
    def failure(self, message: str) -> bytes:
        """Ends a stream with no finish reason, which would make a cut answer look whole."""
