"""One call of a model. All use of litellm is here."""

import asyncio
import contextlib
import functools
import logging
import os
import re
import warnings
from collections.abc import AsyncGenerator, Iterator
from typing import Any, Literal, NamedTuple

from flowgen.clients import proxies
from flowgen.clients.redaction import excerpt
from flowgen.errors import FlowgenError, PermanentError, TransientError
from flowgen.tasks.ai.config import Thinking
from flowgen.tasks.ai.messages import Message, tool_call
from flowgen.tasks.ai.targets import Target
from flowgen.tasks.ai.tool_names import ToolNames

MAX_ANSWER_CHARACTERS = 64 * 2**20
_BUDGETS = {
    "anthropic": {"low": 1024, "medium": 4096, "high": 16000},
    **{name: {"low": 1024, "medium": 8192, "high": 24576} for name in ("google", "vertexai")},
}
# litellm would fetch a price list and tokenizers, read .env, and download any image that a caller names.
_ENVIRONMENT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_MODE": "PRODUCTION",
    "MAX_IMAGE_URL_DOWNLOAD_SIZE_MB": "0",
}
_NOISE = re.compile(r"litellm\.\w+: ")


class Delta(NamedTuple):
    kind: Literal["text", "reasoning"]
    text: str


class Turn(NamedTuple):
    message: Message  # as it goes back to the model in the next turn
    finish_reason: str
    usage: dict[str, int] | None

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        calls = self.message.get("tool_calls") or ()
        return [
            tool_call(call["id"], call["function"]["name"], call["function"]["arguments"] or "{}") for call in calls
        ]


@functools.cache
def load() -> Any:
    """It takes seconds, so call it on a thread first."""
    os.environ.update(_ENVIRONMENT)
    warnings.filterwarnings("ignore", ".*`ReadOnly` qualifier")  # about litellm's own types
    import litellm

    litellm.suppress_debug_info = litellm.drop_params = litellm.disable_hf_tokenizer_download = True
    for name in ("LiteLLM", "LiteLLM Router"):  # its lines may quote a request
        logging.getLogger(name).disabled = True
    return litellm


def thinking_options(thinking: Thinking | None, target: Target, max_tokens: Any) -> dict[str, Any]:
    """They take the place of the question's own."""
    provider = target.provider
    if thinking and provider in _BUDGETS:
        budget = _BUDGETS[provider][thinking.effort]
        options: dict[str, Any] = {"thinking": {"type": "enabled", "budget_tokens": budget}}
        if provider == "anthropic" or (provider == "vertexai" and "claude" in target.model):
            # Claude takes no temperature while it thinks, and its max_tokens must cover the budget too.
            options["temperature"] = None
            if isinstance(max_tokens, int) and max_tokens <= budget:
                options["max_tokens"] = budget + max_tokens
        return options
    return {"reasoning_effort": thinking.effort} if thinking and provider in ("openai", "xai", "openrouter") else {}


async def ask(target: Target, options: dict[str, Any], stream: bool, timeout: float) -> AsyncGenerator[Delta | Turn]:
    """The deltas, if it streams, and then the turn. It edits `options`."""
    litellm, loop = load(), asyncio.get_running_loop()
    deadline = loop.time() + timeout
    tool_names = ToolNames(options)
    arguments = {name: value for name, value in (options | target.arguments()).items() if value is not None}
    proxies.spell_out(arguments.get("api_base"))
    if stream:
        arguments |= {"stream": True, "stream_options": {"include_usage": True}}
    with _explained(target, timeout):
        async with asyncio.timeout_at(deadline):
            answer = await litellm.acompletion(**arguments, timeout=timeout, num_retries=0, max_retries=0)
        if stream:
            chunks, size = [], 0
            async with contextlib.aclosing(answer):
                while True:
                    async with asyncio.timeout_at(deadline):
                        chunk = await anext(answer, None)
                    if chunk is None:
                        break
                    chunks.append(chunk)
                    for delta in _deltas(chunk):
                        if (size := size + len(delta.text)) > MAX_ANSWER_CHARACTERS:
                            raise PermanentError(f"{target}: the answer is over {MAX_ANSWER_CHARACTERS >> 20} MiB")
                        yield delta
            # For a stream that just ends, litellm makes up a normal finish.
            if not (answer.received_finish_reason or answer.intermittent_finish_reason):
                raise TransientError(f"{target}: the answer was cut off")
            answer = litellm.stream_chunk_builder(chunks)
        choice, usage = answer.choices[0], getattr(answer, "usage", None)
    counts = {name: getattr(usage, name, 0) or 0 for name in ("prompt_tokens", "completion_tokens", "total_tokens")}
    kept = {"role", "content", "tool_calls", "thinking_blocks"}
    message = choice.message.model_dump(include=kept, exclude_none=True)
    tool_names.restore(message)
    yield Turn(message, choice.finish_reason, counts if any(counts.values()) else None)


def _deltas(chunk: Any) -> Iterator[Delta]:
    for choice in chunk.choices[:1]:
        if reasoning := getattr(choice.delta, "reasoning_content", None):
            yield Delta("reasoning", reasoning)
        if choice.delta.content:
            yield Delta("text", choice.delta.content)


@contextlib.contextmanager
def _explained(target: Target, timeout: float) -> Iterator[None]:
    try:
        yield
    except FlowgenError:
        raise
    except TimeoutError:
        raise TransientError(f"{target}: no complete answer within timeout ({timeout:g}s)") from None
    except Exception as error:  # litellm passes on those of every provider's library
        cause = excerpt(_NOISE.sub("", str(error).partition("Traceback (most")[0]), target.secrets())
        status = getattr(error, "status_code", None)
        status = status if isinstance(status, int) else None
        if status is not None and 400 <= status < 500 and status not in (408, 425, 429):
            raise PermanentError(f"{target} answered {status}: {cause}", status=status) from None
        wait = str((getattr(error, "litellm_response_headers", None) or {}).get("retry-after", ""))
        raise TransientError(f"{target}: {cause}", float(wait) if wait.isdecimal() else 0.0, status=status) from None
