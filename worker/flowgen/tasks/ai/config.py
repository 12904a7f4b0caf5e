"""The models of ai_completion and llm_proxy."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from flowgen.api import Checking, Finding, ProcessorConfig, RedeliveringConfig, SourceConfig, check_json_schema
from flowgen.errors import did_you_mean
from flowgen.serving.config import CredentialsPath, Url, UserAuth
from flowgen.settings import (
    PER_EVENT,
    POSITIVE,
    VERBATIM,
    Duration,
    OptionalDuration,
    Renamed,
    Settings,
    Templated,
    TextOrResource,
    option,
    required,
)

# Each with litellm's name for it.
PROVIDERS = {
    **{name: name for name in ("openai", "anthropic", "groq", "huggingface", "mistral", "openrouter", "perplexity")},
    "cohere": "cohere_chat",
    "google": "gemini",
    "vertexai": "vertex_ai",
    "together": "together_ai",
    "xai": "xai",
    **dict.fromkeys(("ollama", "custom"), "openai"),
}
SELF_HOSTED = ("ollama", "custom")
_USES_EVENT = re.compile(r"\{\{[^}]*\bevent\b")
_USES_REQUEST = re.compile(r"\{\{[^}]*\bevent\.meta\.(headers|query|params|requested_model)\b")


def provider_problem(provider: str, has_endpoint: bool, has_credentials: bool) -> str | None:
    if provider not in PROVIDERS:
        hint = did_you_mean(provider[:50], PROVIDERS) or f" The providers are {', '.join(sorted(PROVIDERS))}."
        return f"unknown provider {provider[:50]!r}.{hint}"
    if provider in SELF_HOSTED:
        return None if has_endpoint else f"the provider {provider} needs endpoint"
    return None if has_credentials or provider == "vertexai" else f"the provider {provider} needs credentials_path"


class McpServer(Settings):
    """An MCP server whose tools the model may call."""

    url: Url = required("Its Streamable HTTP address.")
    credentials_path: CredentialsPath | None = option(None, "An HTTP credentials file to log in with.")
    headers: dict[str, str] = option({}, "Headers to send.")
    on_behalf_of_user: bool = option(False, "Send the verified caller's own token.")
    allowed_tools: list[str] | None = option(None, "The only tools to offer.")
    prefix: str = option("", "Put before the names that the model sees.", pattern=r"^[A-Za-z0-9_-]*$")

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        if self.on_behalf_of_user is True and self.credentials_path:
            raise ValueError("set on_behalf_of_user or credentials_path, not both")
        return self


class Thinking(Settings):
    """How long the model reasons before it answers."""

    effort: Literal["low", "medium", "high"] = required("How hard to think.")
    include_trace: bool = option(True, "Stream the reasoning too.")


class AiCompletionConfig(ProcessorConfig):
    """Asks a language model, and runs the MCP tools that it calls.

    It emits `{text, model, provider, usage, finish_reason}`. With `stream`, pieces of the text come first. See
    [Models](../models/ai.md).
    """

    waits_on_service = True
    renamed = dict.fromkeys(("sandbox", "image_timeout", "image_max_bytes"), Renamed())

    provider: Templated = required("Whose API to call, such as openai, anthropic, google, ollama or custom.")
    model: Templated = required("The provider's name for the model.")
    prompt: TextOrResource | None = option(None, "What to ask, rendered for each event.")
    system_prompt: TextOrResource | None = option(None, "Instructions, rendered for each event.")
    messages: Templated | None = option(None, "A placeholder that gives a conversation, instead of `prompt`.")
    images: list[Templated] = option([], "Images for the prompt, as `data:` or https URLs.")
    credentials_path: Templated | None = option(None, "A JSON file with `api_key`.")
    endpoint: Templated | None = option(None, "The API's base URL; required for custom and ollama.")
    headers: Annotated[dict[str, str], PER_EVENT] = option({}, "Headers to send.")
    temperature: float | None = option(None, "How freely the model chooses words.", ge=0)
    max_tokens: int | None = option(None, "The longest answer.", ge=1)
    static_context: list[TextOrResource] = option([], "Documents sent with each call, not rendered.")
    max_turns: int = option(10, "The most calls of the model for one event.", ge=1, le=1000)
    stream: bool = option(False, "Emit the answer in pieces as it comes, and then whole.")
    tool_passthrough: bool = option(False, "Use the event's `messages` and `tools`, and return tool calls unrun.")
    mcp_servers: list[McpServer] = option([], "Servers whose tools the model may call.")
    thinking: Thinking | None = option(None, "Let the model reason first.")
    output_schema: Annotated[dict[str, Any] | None, VERBATIM] = option(None, "A JSON Schema for the answer's text.")
    timeout: Annotated[Duration, POSITIVE] = option("10m", "The longest that one call of a model or tool may take.")

    @model_validator(mode="after")
    def _can_answer(self) -> Self:
        if self.prompt is None and self.messages is None and not self.tool_passthrough:
            raise ValueError("set prompt, or messages")
        if self.mcp_servers and self.max_turns == 1:
            raise ValueError("with mcp_servers, max_turns must be at least 2")
        return self

    def may_split(self) -> bool:
        return self.stream

    def check(self, checking: Checking) -> Iterator[Finding]:
        known = "{{" not in self.provider
        if known and (problem := provider_problem(self.provider, bool(self.endpoint), bool(self.credentials_path))):
            yield Finding(problem, ("provider",))
        for field in ("prompt", "system_prompt"):
            yield from checking.template_problems(getattr(self, field), field)
        if self.provider == "anthropic" and self.thinking and self.temperature not in (None, 1):
            yield Finding(
                "Anthropic takes no temperature with thinking, so it is left out", ("temperature",), warning=True
            )
        yield from check_json_schema(self.output_schema, "output_schema")
        from_outside = any(
            isinstance(task, RedeliveringConfig) or getattr(task, "listener", None) for task in checking.upstream
        )
        untrusted = _USES_REQUEST if any(task.runs_code for task in checking.upstream) else _USES_EVENT
        for field in ("provider", "endpoint", "credentials_path"):
            if from_outside and untrusted.search(getattr(self, field) or ""):
                message = f"{field} comes straight from a caller, who could send a key to any host; let a script choose"
                yield Finding(message, (field,), warning=True)


class LlmProxyConfig(SourceConfig):
    """Answers OpenAI or Anthropic clients with a flow.

    A request whose `model` is `<name>` or `<name>/<model>` becomes an event, and the flow's `text`, `tool_calls` and
    `usage` are the answer. See [The gateway](../models/gateway.md).
    """

    listener = "ai_gateway"

    protocol: Literal["openai", "anthropic", "both"] = option("openai", "The API that it answers.")
    models: list[str] = option([], "The models that /models lists. If there are any, a request must name a model.")
    headers: dict[str, str] = option({}, "Headers without which it is hidden.")
    credentials_path: CredentialsPath | None = option(None, "A file with callers' keys, instead of the gateway's.")
    auth: UserAuth = option({}, "Whether callers must be signed-in users.")
    ack_timeout: Annotated[OptionalDuration, POSITIVE] = option("10m", "How long a caller waits in all.")

    def needs_user(self) -> bool:
        return self.auth.required is True

    def route(self) -> str:
        return f"the model '{self.name}'"
