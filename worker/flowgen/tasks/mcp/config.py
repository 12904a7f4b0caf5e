"""The models of mcp_tool, mcp_resource and mcp_prompt."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from flowgen.api import Checking, FieldPath, Finding, SourceConfig, check_json_schema
from flowgen.errors import PermanentError
from flowgen.events.templates import variables_in
from flowgen.serving.config import CredentialsPath, UserAuth
from flowgen.settings import (
    POSITIVE,
    VERBATIM,
    OptionalDuration,
    ResourceRef,
    Settings,
    TextOrResource,
    option,
    required,
)
from flowgen.tasks.mcp.texts import Text

Uri = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9+.-]*:\S+$")]


class McpConfig(SourceConfig):
    listener = "mcp_server"

    description: str = required("Tells a model what it is for.")
    headers: dict[str, str] = option({}, "Headers without which it is hidden.")


class McpToolConfig(McpConfig):
    """Offers the flow as a tool on the worker's MCP server.

    The data is the call's arguments, and the caller gets the flow's result as JSON text. See [MCP](../models/mcp.md).
    """

    input_schema: Annotated[dict[str, Any], VERBATIM] = option({}, "A JSON Schema that the arguments must match.")
    credentials_path: CredentialsPath | None = option(None, "A file with the keys to call it, instead of the server's.")
    auth: UserAuth = option({}, "Whether callers must be signed-in users.")
    ack_timeout: Annotated[OptionalDuration, POSITIVE] = option("30s", "How long a caller waits in all.")

    def needs_user(self) -> bool:
        return self.auth.required is True

    def route(self) -> str:
        return f"the tool '{self.name}'"

    def check(self, checking: Checking) -> Iterator[Finding]:
        yield from check_json_schema(self.input_schema or None, "input_schema")
        if self.input_schema.get("type", "object") != "object":
            yield Finding("a tool's arguments are an object, so type must be object", ("input_schema",))


class Values(Settings):
    """Suggestions, written out."""

    values: list[str] = required("The suggestions, in order.")


class Parameter(Settings):
    """A value that the client supplies."""

    name: str = required("Its name.")
    completion: Values | ResourceRef | None = option(
        None, "Suggestions: `values`, or a `resource` with one on each line."
    )


class McpResourceConfig(McpConfig):
    """Publishes a text on the worker's MCP server.

    It takes and emits no events. See [MCP](../models/mcp.md).
    """

    emits = False

    content: TextOrResource = required("The text, in which `{{x}}` is the `{x}` of `uri_template`.")
    mime_type: str = option("text/plain", "The text's media type.")
    uri: Uri | None = option(None, "Its address; unset, `flowgen://<flow>/<name>`.")
    uri_template: Uri | None = option(None, "An RFC 6570 address with placeholders, instead of `uri`.")
    parameters: list[Parameter] = option([], "Suggestions for the placeholders.")

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if self.uri and self.uri_template:
            raise ValueError("set uri or uri_template, not both")
        for parameter in self.parameters:
            if parameter.name not in self.placeholders():
                raise ValueError(f"parameters names '{parameter.name}', which is no placeholder of uri_template")
        return self

    def placeholders(self) -> list[str]:
        return re.findall(r"\w+", " ".join(re.findall(r"\{([^{}]*)\}", self.uri_template or "")))

    def route(self) -> str | None:
        return f"the resource '{address}'" if (address := self.uri or self.uri_template) else None

    def check(self, checking: Checking) -> Iterable[Finding]:
        return _check_text(checking.text_of(self.content), ("content",), dict.fromkeys(self.placeholders(), "x"))


class Argument(Parameter):
    """A value that the client supplies."""

    description: str = required("What it means.")
    required: bool = option(False, "Whether it must be given.")
    default: str = option("", "Its value when it is not given.")


class PromptMessage(Settings):
    """One message of a prompt."""

    role: Literal["user", "assistant"] = required("Who says it.")
    content: TextOrResource = required("The text, with `{{arguments.NAME}}`.")


class McpPromptConfig(McpConfig):
    """Publishes a prompt template on the worker's MCP server.

    It takes and emits no events. See [MCP](../models/mcp.md).
    """

    emits = False

    arguments: list[Argument] = option([], "What the client fills in.")
    template: TextOrResource | None = option(None, "One user message, with `{{arguments.NAME}}`.")
    messages: list[PromptMessage] = option([], "Several messages, instead of `template`.")

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if (self.template is None) == (not self.messages):
            raise ValueError("set either template or messages")
        return self

    def route(self) -> str:
        return f"the prompt '{self.name}'"

    def check(self, checking: Checking) -> Iterator[Finding]:
        values = {"arguments": {argument.name: "x" for argument in self.arguments}}
        yield from _check_text(checking.text_of(self.template), ("template",), values, undeclared_may_come=True)
        for index, message in enumerate(self.messages):
            place = ("messages", index, "content")
            yield from _check_text(checking.text_of(message.content), place, values, undeclared_may_come=True)


def _check_text(
    source: str | None, place: FieldPath, values: dict[str, Any], undeclared_may_come: bool = False
) -> Iterator[Finding]:
    text = None
    try:
        if source is not None:
            text = Text(source, dict.fromkeys(variables_in(source), "x"))
            text.render(values)
    except PermanentError as error:
        yield Finding(str(error), place, warning=undeclared_may_come and text is not None)
