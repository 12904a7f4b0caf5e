"""Makes the messages and options that a model is asked with."""

from typing import Any

from flowgen.api import TaskContext
from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.templates import Template
from flowgen.tasks.ai import messages
from flowgen.tasks.ai.config import AiCompletionConfig
from flowgen.tasks.ai.messages import SYSTEM_ROLES, Message


class Questions:
    def __init__(
        self, config: AiCompletionConfig, prompt: str | None, system: str | None, documents: list[str]
    ) -> None:
        self._config = config
        self._prompt = None if prompt is None else Template(prompt, "prompt")
        self._system = None if system is None else Template(system, "system_prompt")
        self._messages = config.messages and Template(config.messages, "messages")
        self._images = [Template(url, "images") for url in config.images]
        self._documents = [
            f'<document id="context_{index}">\n{text}\n</document>' for index, text in enumerate(documents)
        ]

    @classmethod
    async def load(cls, config: AiCompletionConfig, context: TaskContext) -> "Questions":
        prompt, system = [
            await context.text_of(text) if text else None for text in (config.prompt, config.system_prompt)
        ]
        return cls(config, prompt, system, [await context.text_of(source) for source in config.static_context])

    def of(self, event: Event) -> dict[str, Any]:
        """litellm's arguments. They have `tools` only if those are the caller's."""
        config = self._config
        options: dict[str, Any] = {"temperature": config.temperature, "max_tokens": config.max_tokens}
        data = event.data if isinstance(event.data, dict) else {}
        if config.tool_passthrough and data.get("tools"):
            given = {name: data[name] for name in options if data.get(name) is not None}
            options |= given | {"tools": _tools(data["tools"]), "tool_choice": _choice(data.get("tool_choice"))}
            return options | {"messages": self._with_system(messages.checked(data.get("messages")), event, [])}
        if (conversation := self._conversation(event, data)) is data.get("messages"):
            options = {name: data.get(name) if value is None else value for name, value in options.items()}
        return options | {"messages": self._with_system(messages.checked(conversation), event, self._documents)}

    def _conversation(self, event: Event, data: dict[str, Any]) -> Any:
        if self._messages:
            return self._messages.value(event)
        if self._prompt is None:
            return data.get("messages")
        prompt = self._prompt.text(event)
        if not self._images and _is_flattened(prompt, data.get("messages")):
            return data["messages"]
        images = [{"type": "image_url", "image_url": {"url": url.text(event)}} for url in self._images]
        return [{"role": "user", "content": [{"type": "text", "text": prompt}, *images] if images else prompt}]

    def _with_system(self, conversation: list[Message], event: Event, documents: list[str]) -> list[Message]:
        turns = [message for message in conversation if message["role"] not in SYSTEM_ROLES]
        if not turns:
            raise PermanentError("the conversation has only system messages")
        if self._system:
            system = [self._system.optional_text(event) or ""]
        else:
            system = [messages.text_of(item["content"]) for item in conversation if item["role"] in SYSTEM_ROLES]
        text = "\n\n".join(filter(None, (*system, *documents)))
        return [{"role": "system", "content": text}, *turns] if text else turns


def _is_flattened(prompt: str, conversation: Any) -> bool:
    """Whether the prompt is just the gateway's conversation as text. One that a script has edited is not."""
    try:
        checked = messages.checked(conversation)
    except PermanentError:
        return False
    return any(prompt == messages.as_prompt(checked, users_only) for users_only in (False, True))


def _tools(tools: Any) -> list[dict[str, Any]]:
    """Only functions: litellm would itself connect to the address in a tool of type `mcp`."""
    functions = (
        [tool.get("function") if isinstance(tool, dict) else None for tool in tools]
        if isinstance(tools, list)
        else [None]
    )
    if not all(isinstance(function, dict) and isinstance(function.get("name"), str) for function in functions):
        raise PermanentError("each of tools must be a function with a name")
    return [{"type": "function", "function": function} for function in functions]


def _choice(choice: Any) -> Any:
    if isinstance(choice, dict) and isinstance(function := choice.get("function"), dict):
        return {"type": "function", "function": {"name": function.get("name")}}
    return choice if choice in ("auto", "none", "required") else None
