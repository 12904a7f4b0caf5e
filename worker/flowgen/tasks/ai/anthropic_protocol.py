"""Anthropic's Messages, as the gateway speaks it."""

import uuid
from collections.abc import Iterator
from typing import Any

from flowgen.api import Progress
from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.serving.streams import frame
from flowgen.tasks.ai import messages
from flowgen.tasks.ai.messages import Message
from flowgen.tasks.ai.replies import Exchange, Reply

_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large", 503: "overloaded_error"}
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class Anthropic(Exchange):
    protocol = "anthropic"

    def __init__(self, request: dict[str, Any], model: str) -> None:
        super().__init__(request, model)
        if (max_tokens := request.get("max_tokens")) is None:
            raise PermanentError("max_tokens is required")
        self.max_tokens = max_tokens
        try:
            system = messages.text_of(request.get("system"), "\n\n")
            turns = [converted for message in request["messages"] for converted in _converted(message)]
            self.tools = [_tool(tool) for tool in request.get("tools") or ()]
            self.tool_choice = _choice(request.get("tool_choice"))
        except (KeyError, TypeError, AttributeError) as error:
            lacking = f": {error} is missing" if isinstance(error, KeyError) else ""
            raise PermanentError(f"the messages or tools do not have the shape of the Messages API{lacking}") from None
        self.messages = messages.checked([{"role": "system", "content": system}] * bool(system) + turns)
        self._head = {"id": f"msg-{uuid.uuid4()}", "type": "message", "role": "assistant", "model": model}
        self._open_block: str | None = None
        self._index = -1

    @staticmethod
    def error(status: int, message: str) -> dict[str, Any]:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def whole(self, reply: Reply) -> dict[str, Any]:
        content = [{"type": "text", "text": reply.text}] * bool(reply.text) + [*map(_tool_use, reply.tool_calls)]
        return {**self._head, "content": content, **_stop(reply), "usage": _usage(reply.usage)}

    def opening(self) -> bytes:
        message = self.whole(Reply("", [], None, "stop")) | {"stop_reason": None}
        return _event("message_start", message=message)

    def progress(self, progress: Progress) -> bytes:
        if progress.kind == "tool":
            return _event("ping")
        kind = "text" if progress.kind == "text" else "thinking"
        block = {"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {})
        start = b"" if self._open_block == kind else self._start(block)
        return start + self._delta({"type": f"{kind}_delta", kind: progress.text})

    def closing(self, reply: Reply) -> bytes:
        frames = []
        for use in map(_tool_use, reply.tool_calls):
            frames.append(self._start(use | {"input": {}}))
            text = json_codec.dumps(use["input"]).decode()
            frames.append(self._delta({"type": "input_json_delta", "partial_json": text}))
        ending = _event("message_delta", delta=_stop(reply), usage=_usage(reply.usage)) + _event("message_stop")
        return b"".join(frames) + self._end_block() + ending

    def failure(self, message: str) -> bytes:
        return frame(self.error(500, message), "error")

    def _start(self, block: dict[str, Any]) -> bytes:
        ending = self._end_block()
        self._open_block = block["type"]
        self._index += 1
        return ending + _event("content_block_start", index=self._index, content_block=block)

    def _delta(self, delta: dict[str, Any]) -> bytes:
        return _event("content_block_delta", index=self._index, delta=delta)

    def _end_block(self) -> bytes:
        return _event("content_block_stop", index=self._index) if self._open_block else b""


def _event(kind: str, **fields: Any) -> bytes:
    return frame({"type": kind, **fields}, kind)


def _stop(reply: Reply) -> dict[str, Any]:
    return {"stop_reason": _STOP_REASONS[reply.finish_reason], "stop_sequence": None}


def _usage(usage: dict[str, int] | None) -> dict[str, int]:
    usage = usage or {}
    return {"input_tokens": usage.get("prompt_tokens", 0), "output_tokens": usage.get("completion_tokens", 0)}


def _tool_use(call: dict[str, Any]) -> dict[str, Any]:
    arguments = messages.arguments_of(call) or {}
    return {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": arguments}


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    function = {"name": tool["name"], "description": tool.get("description", ""), "parameters": tool["input_schema"]}
    return {"type": "function", "function": function}


def _choice(choice: dict[str, Any] | None) -> Any:
    if choice and choice["type"] == "tool":
        return {"type": "function", "function": {"name": choice["name"]}}
    return _CHOICES.get(choice["type"]) if choice else None


def _converted(message: Message) -> Iterator[Message]:
    role, blocks = message["role"], message["content"]
    if isinstance(blocks, str):
        yield {"role": role, "content": blocks}
        return
    parts, calls = [], []
    for block in blocks:
        match block["type"]:
            case "tool_result":
                result = block.get("content") or ""
                text = "Error: " * bool(block.get("is_error")) + messages.text_of(result, "\n")
                yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": text}
                # OpenAI's tool messages hold only text, so a result's images follow in the user's turn.
                parts += [_image(item) for item in result if isinstance(item, dict) and item["type"] == "image"]
            case "tool_use":
                calls.append(messages.tool_call(block["id"], block["name"], json_codec.dumps(block["input"]).decode()))
            case "text":
                parts.append({"type": "text", "text": block["text"]})
            case "image":
                parts.append(_image(block))
            case "thinking" | "redacted_thinking":
                pass
            case other:
                raise PermanentError(f"blocks of type {str(other)[:50]!r} are not supported")
    if parts or calls:
        only_text = all(part["type"] == "text" for part in parts)
        content = (messages.text_of(parts, "\n") or None) if only_text else parts
        yield {"role": role, "content": content, "tool_calls": calls or None}


def _image(block: dict[str, Any]) -> dict[str, Any]:
    source = block["source"]
    url = source["url"] if source["type"] == "url" else f"data:{source['media_type']};base64,{source['data']}"
    return {"type": "image_url", "image_url": {"url": url}}
