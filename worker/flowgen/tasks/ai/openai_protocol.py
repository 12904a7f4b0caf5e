"""OpenAI's Chat Completions, as the gateway speaks it."""

import time
import uuid
from typing import Any

from flowgen.api import Progress
from flowgen.errors import PermanentError
from flowgen.serving.streams import frame
from flowgen.tasks.ai import messages
from flowgen.tasks.ai.replies import Exchange, Reply

_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 503: "overloaded_error"}


class OpenAi(Exchange):
    protocol = "openai"

    def __init__(self, request: dict[str, Any], model: str) -> None:
        super().__init__(request, model)
        self.messages = messages.checked(request.get("messages"))
        self.tools, self.tool_choice = request.get("tools"), request.get("tool_choice")
        self.max_tokens = request.get("max_completion_tokens", request.get("max_tokens"))
        if request.get("n") not in (None, 1):
            raise PermanentError("n must be 1")
        options = request.get("stream_options")
        self._wants_usage = isinstance(options, dict) and bool(options.get("include_usage"))
        self._head = {"id": f"chatcmpl-{uuid.uuid4()}", "created": int(time.time()), "model": model}

    @staticmethod
    def error(status: int, message: str) -> dict[str, Any]:
        kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        return {"error": {"message": message, "type": kind}}

    def whole(self, reply: Reply) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": reply.text}
        if reply.tool_calls:
            message |= {"content": reply.text or None, "tool_calls": reply.tool_calls}
        choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": reply.usage}

    def opening(self) -> bytes:
        return self._delta({"role": "assistant"})

    def progress(self, progress: Progress) -> bytes:
        # A client would take the flow's own tool steps for calls that it has to answer.
        if progress.kind == "tool":
            return self._delta({})
        return self._delta({"content" if progress.kind == "text" else "reasoning_content": progress.text})

    def closing(self, reply: Reply) -> bytes:
        frames = []
        for index, call in enumerate(reply.tool_calls):
            named = messages.tool_call(call["id"], call["function"]["name"], "")
            frames.append(self._delta({"tool_calls": [{"index": index, **named}]}))
            arguments = {"arguments": call["function"]["arguments"]}
            frames.append(self._delta({"tool_calls": [{"index": index, "function": arguments}]}))
        frames.append(self._delta({}, reply.finish_reason))
        if self._wants_usage and reply.usage:
            frames.append(self._chunk([], usage=reply.usage))
        return b"".join(frames) + b"data: [DONE]\n\n"

    def failure(self, message: str) -> bytes:
        return frame(self.error(500, message)) + b"data: [DONE]\n\n"

    def _delta(self, delta: dict[str, Any], finish_reason: str | None = None) -> bytes:
        return self._chunk([{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _chunk(self, choices: list[Any], **more: Any) -> bytes:
        return frame({**self._head, "object": "chat.completion.chunk", "choices": choices, **more})
