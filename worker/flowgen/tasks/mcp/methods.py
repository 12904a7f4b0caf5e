"""What the MCP server answers to each method."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext

from flowgen.api import User
from flowgen.errors import PermanentError
from flowgen.serving.routes import Directory

if TYPE_CHECKING:
    from flowgen.tasks.mcp.entry import Entry
    from flowgen.tasks.mcp.prompt import McpPrompt
    from flowgen.tasks.mcp.resource import McpResource
    from flowgen.tasks.mcp.tool import McpTool

TOO_BUSY = "Server is too busy to process the request"
_MOST_COMPLETIONS = 100

Context = ServerRequestContext[Any, Any]
Member = TypeVar("Member", bound="Entry[Any]")


class Visit(NamedTuple):
    """What was found out about a request before the SDK had it. The arguments still have every digit."""

    headers: Mapping[str, str]
    user: User | None
    tool: "McpTool | None"
    arguments: dict[str, Any]
    size: int


class Methods:
    def __init__(self) -> None:
        self.tools: Directory[McpTool] = Directory()
        self.resources: Directory[McpResource] = Directory()
        self.prompts: Directory[McpPrompt] = Directory()

    def handlers(self) -> dict[str, Any]:
        return {
            "get_tool_input_schema": lambda name: None,
            "on_list_tools": self._list_tools,
            "on_call_tool": self._call_tool,
            "on_list_resources": self._list_resources,
            "on_list_resource_templates": self._list_templates,
            "on_read_resource": self._read_resource,
            "on_list_prompts": self._list_prompts,
            "on_get_prompt": self._get_prompt,
            "on_completion": self._complete,
        }

    async def _list_tools(self, context: Context, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.listed() for tool in _visible(self.tools, context)])

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        visit = _visit(context)
        if visit.tool is None:
            raise _unknown("tool", params.name)
        return await visit.tool.call(visit, context.session.report_progress)

    async def _list_resources(self, context: Context, params: Any) -> types.ListResourcesResult:
        fixed = [one for one in _visible(self.resources, context) if not one.config.uri_template]
        return types.ListResourcesResult(resources=[types.Resource(uri=one.key, **one.facts()) for one in fixed])

    async def _list_templates(self, context: Context, params: Any) -> types.ListResourceTemplatesResult:
        found = [one for one in _visible(self.resources, context) if one.config.uri_template]
        templates = [types.ResourceTemplate(uri_template=one.key, **one.facts()) for one in found]
        return types.ListResourceTemplatesResult(resource_templates=templates)

    async def _read_resource(self, context: Context, params: types.ReadResourceRequestParams) -> Any:
        for resource in sorted(_visible(self.resources, context), key=lambda one: one.key.count("{")):
            try:
                text = resource.read(params.uri)
            except PermanentError as error:
                raise MCPError(types.INVALID_PARAMS, str(error)) from None
            if text is not None:
                contents = types.TextResourceContents(uri=params.uri, mime_type=resource.config.mime_type, text=text)
                return types.ReadResourceResult(contents=[contents])
        raise _unknown("resource", params.uri)

    async def _list_prompts(self, context: Context, params: Any) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[prompt.listed() for prompt in _visible(self.prompts, context)])

    async def _get_prompt(self, context: Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        for prompt in _visible(self.prompts, context):
            if prompt.key == params.name:
                try:
                    return prompt.filled(params.arguments or {})
                except PermanentError as error:
                    raise MCPError(types.INVALID_PARAMS, str(error)) from None
        raise _unknown("prompt", params.name)

    async def _complete(self, context: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
        entries: list[Any]
        if isinstance(params.ref, types.PromptReference):
            entries = [one for one in _visible(self.prompts, context) if one.key == params.ref.name]
        else:
            entries = [one for one in _visible(self.resources, context) if one.key == params.ref.uri]
        start = params.argument.value.casefold()
        suggestions = (value for entry in entries for value in entry.suggestions.get(params.argument.name, ()))
        found = [value for value in suggestions if value.casefold().startswith(start)]
        values, more = found[:_MOST_COMPLETIONS], len(found) > _MOST_COMPLETIONS
        return types.CompleteResult(completion=types.Completion(values=values, total=len(found), has_more=more))


def _visit(context: Context) -> Visit:
    assert context.request is not None
    visit: Visit = context.request.scope["flowgen"]
    return visit


def _visible(directory: Directory[Member], context: Context) -> list[Member]:
    return [entry for entry in directory.all() if entry.is_visible(_visit(context).headers)]


def _unknown(kind: str, name: str) -> MCPError:
    return MCPError(types.INVALID_PARAMS, f"Unknown {kind}: {name[:200]}")
