"""A scripted model provider that speaks the OpenAI, Anthropic and Gemini protocols, and the official clients."""

import contextlib
import json
import re
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.servers import free_port
from tests.support.web import answering


@dataclass
class Says:
    pieces: tuple = ("Hello", " there")
    calls: list = field(default_factory=list)  # (name, arguments)
    finish: str | None = None
    cut: bool = False  # the stream ends cleanly, with no finish
    reasoning: str = ""
    gate: object = None  # an asyncio.Event to wait for after the first piece


class Provider:
    """`script` holds the next answers: `Says`, a function that makes one, or a status. Then it says hello."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.script = []
        self.requests = []

    @contextlib.asynccontextmanager
    async def serving(self):
        async with answering(self._answer, self.port):
            yield self

    def task(self, **fields):
        usual = {"provider": "custom", "endpoint": self.url, "model": "small", "prompt": "{{event.data.prompt}}"}
        return {"ai_completion": usual | fields}

    async def _answer(self, request):
        body = json.loads(await request.content.read())
        self.requests.append({**body, "path": request.path, "headers": request.headers})
        if refusal := _refusal(body):
            return web.json_response({"error": {"message": refusal, "type": "invalid_request_error"}}, status=400)
        says = self.script.pop(0) if self.script else Says()
        says = says(body) if callable(says) else says
        if isinstance(says, int):
            error = {"message": f"refused {request.headers.get('Authorization')}", "type": "error"}
            return web.json_response({"error": error}, status=says)
        if "generateContent" in request.path:
            content = {"role": "model", "parts": [{"text": "".join(says.pieces)}]}
            usage = {"promptTokenCount": 7, "candidatesTokenCount": 2, "totalTokenCount": 9}
            return web.json_response(
                {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}
            )
        if request.path.endswith("/v2/chat"):
            message = {"role": "assistant", "content": [{"type": "text", "text": "".join(says.pieces)}]}
            usage = {"tokens": {"input_tokens": 7, "output_tokens": 2}}
            return web.json_response({"id": "c", "finish_reason": "COMPLETE", "message": message, "usage": usage})
        whole, frames = (_anthropic if request.path.endswith("/messages") else _openai)(says)
        if not body.get("stream"):
            return web.json_response(whole)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for frame in frames:
            data = frame.encode()
            for start in range(0, len(data), 65_521):  # a prime, so that characters are split too
                await response.write(data[start : start + 65_521])
            if says.gate and says.pieces[0] in frame:
                await says.gate.wait()
        return response


def _refusal(body):
    """The documented rules for Anthropic's thinking and for OpenAI's tool names."""
    if budget := body.get("thinking", {}).get("budget_tokens"):
        if body.get("temperature", 1) != 1:
            return "`temperature` may only be set to 1 when thinking is enabled"
        if body["max_tokens"] <= budget:
            return "`max_tokens` must be greater than `thinking.budget_tokens`"
    tools = [tool["function"]["name"] for tool in body.get("tools", ()) if "function" in tool]
    calls = [call["function"]["name"] for said in body.get("messages", ()) for call in said.get("tool_calls") or ()]
    if not all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in tools + calls) or len(set(tools)) < len(tools):
        return "Invalid function name"
    choice = body.get("tool_choice")
    if isinstance(choice, dict) and "function" in choice and choice["function"]["name"] not in tools:
        return "tool_choice names no tool"
    return None


def _frame(data, event=None):
    return f"event: {event}\n" * bool(event) + f"data: {json.dumps(data, ensure_ascii=False)}\n\n"


def _openai(says):
    head = {"id": "c", "created": 1, "model": "small"}
    usage = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
    calls = [
        {
            "index": index,
            "id": f"call_{index}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for index, (name, arguments) in enumerate(says.calls)
    ]
    finish = says.finish or ("tool_calls" if calls else "stop")
    message = {"role": "assistant", "content": "".join(says.pieces) or None, "tool_calls": calls or None}
    whole = head | {"object": "chat.completion", "usage": usage}
    whole["choices"] = [{"index": 0, "message": message, "finish_reason": finish}]

    def chunk(delta, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return _frame(head | {"object": "chat.completion.chunk", "choices": [choice]})

    frames = [chunk({"role": "assistant"}), *[chunk({"reasoning_content": says.reasoning})] * bool(says.reasoning)]
    frames += [chunk({"content": piece}) for piece in says.pieces] + [chunk({"tool_calls": [call]}) for call in calls]
    counted = _frame(head | {"object": "chat.completion.chunk", "choices": [], "usage": usage})
    return whole, frames + ([] if says.cut else [chunk({}, finish), counted, "data: [DONE]\n\n"])


def _anthropic(says):
    head = {"id": "m", "type": "message", "role": "assistant", "model": "small", "stop_sequence": None}
    usage = {"input_tokens": 7, "output_tokens": 2}
    whole = head | {
        "content": [{"type": "text", "text": "".join(says.pieces)}],
        "stop_reason": "end_turn",
        "usage": usage,
    }
    events = [
        ("message_start", {"message": whole | {"content": [], "stop_reason": None}}),
        ("content_block_start", {"index": 0, "content_block": {"type": "text", "text": ""}}),
        *(("content_block_delta", {"index": 0, "delta": {"type": "text_delta", "text": text}}) for text in says.pieces),
    ]
    if not says.cut:
        events += [("content_block_stop", {"index": 0})]
        events += [("message_delta", {"delta": {"stop_reason": "end_turn"}, "usage": usage}), ("message_stop", {})]
    return whole, [_frame({"type": kind, **data}, kind) for kind, data in events]


def openai_client(flow, key="any", **options):
    import openai

    return openai.AsyncOpenAI(base_url=flow.url("/v1", "ai_gateway"), api_key=key, max_retries=0, **options)


def anthropic_client(flow, key="any"):
    import anthropic

    return anthropic.AsyncAnthropic(base_url=flow.url("", "ai_gateway"), api_key=key, max_retries=0)


@contextlib.asynccontextmanager
async def mcp_client(flow, headers=None, mode="auto"):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
        transport = streamable_http_client(flow.url("/mcp/v1", "mcp_server"), http_client=http)
        async with Client(transport, mode=mode) as client:
            yield client
