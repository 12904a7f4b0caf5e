import json
import subprocess
import sys
import time

import jwt
import pytest

from tests.ai.provider import Says, openai_client
from tests.support.flows import REPOSITORY, Failed, eventually, example, flowgen, running, through
from tests.support.servers import free_port

ASK = {"prompt": "Hi"}
RETRY = {"retry": {"max_attempts": 3, "initial_backoff": "10ms"}}
USAGE = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
SECRET = "a-secret-that-is-long-enough-for-hs256"


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys/a.json").write_text('{"api_key": "key-of-a"}')
    (tmp_path / "outside.json").write_text('{"api_key": "not-for-flows"}')
    return tmp_path / "keys"


@pytest.mark.parametrize(
    "name",
    "openai anthropic cohere google groq huggingface mistral ollama openrouter perplexity together xai custom".split(),  # noqa: SIM905
)
async def test_each_provider_is_called_with_its_key(provider, keys, name):
    endpoint = {"anthropic": provider.url[:-3], "cohere": f"{provider.url[:-3]}/v2/chat"}.get(name, provider.url)
    task = provider.task(provider=name, endpoint=endpoint, credentials_path="a.json")
    async with through(task, credentials=keys) as send:
        (event,) = await send(ASK)
    assert event.data == {
        "text": "Hello there",
        "model": "small",
        "provider": name,
        "usage": USAGE,
        "finish_reason": "stop",
    }
    assert "key-of-a" in str(provider.requests[0]["headers"])


async def test_prompts_context_and_settings_reach_the_model(provider, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-this-endpoint")
    (tmp_path / "terms.md").write_text("{{not rendered}}")
    fields = {
        "prompt": "{{event.data}}",
        "system_prompt": "Be {{event.data.how}}.",
        "temperature": 0.2,
        "max_tokens": 50,
    }
    task = provider.task(static_context=[{"resource": "terms.md"}], headers={"X-Team": "a"}, **fields)
    async with through(task, resources=tmp_path) as send:
        (event,) = await send({"how": "brief"})
        assert send.flow.stats("t0").tokens == {("custom", "small", "prompt"): 7, ("custom", "small", "completion"): 2}
    (request,) = provider.requests
    assert request["messages"] == [
        {"role": "system", "content": 'Be brief.\n\n<document id="context_0">\n{{not rendered}}\n</document>'},
        {"role": "user", "content": '{"how":"brief"}'},
    ]
    assert (request["temperature"], request["max_tokens"], request["headers"]["X-Team"]) == (0.2, 50, "a")
    assert "not-for-this-endpoint" not in str(request)
    assert event.meta.items() >= {"provider": "custom", "total_tokens": 9}.items()


@pytest.mark.parametrize("trace", [True, False])
async def test_a_stream_gives_deltas_and_then_the_whole(provider, trace):
    provider.script = [Says(reasoning="Hmm")]
    async with through(provider.task(stream=True, thinking={"effort": "low", "include_trace": trace})) as send:
        *deltas, final = [event.data for event in await send(ASK)]
    expected = [{"text": "", "reasoning": "Hmm"}] * trace + [{"text": "Hello"}, {"text": " there"}]
    assert deltas == [{**delta, "is_final": False, "index": index} for index, delta in enumerate(expected)]
    assert final.items() >= {"text": "Hello there", "is_final": True, "index": len(deltas), "usage": USAGE}.items()


async def test_thinking_gives_anthropic_a_budget(provider, keys):
    fields = {"endpoint": provider.url[:-3], "model": "claude-sonnet-4-5", "credentials_path": "a.json"}
    async with through(
        provider.task(provider="anthropic", thinking={"effort": "medium"}, **fields), credentials=keys
    ) as send:
        await send(ASK)
    assert provider.requests[0]["thinking"] == {"type": "enabled", "budget_tokens": 4096}


async def test_thinking_fits_the_temperature_and_max_tokens_of_a_flow_or_a_caller(provider, keys):
    fields = {"endpoint": provider.url[:-3], "model": "claude-sonnet-4-5", "credentials_path": "a.json", "prompt": None}
    fields |= {"messages": "{{event.data.messages}}", "thinking": {"effort": "medium"}, "temperature": 0.2}
    async with through(provider.task(provider="anthropic", **fields), credentials=keys) as send:
        for most in (200, 4096, 5000):
            await send({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": most})
    sent = [(request["thinking"]["budget_tokens"], request["max_tokens"]) for request in provider.requests]
    assert sent == [(4096, 4296), (4096, 8192), (4096, 5000)]


@pytest.fixture(params=["custom", "anthropic"])
def streaming(request, provider, keys):
    endpoint = provider.url[:-3] if request.param == "anthropic" else provider.url
    fields = {"provider": request.param, "endpoint": endpoint, "credentials_path": "a.json"}
    return through(provider.task(stream=True, **fields, **RETRY), credentials=keys)


async def test_an_event_of_two_megabytes_is_read_whole(provider, streaming):
    provider.script = [Says(pieces=("é word" * 300_000,))]
    async with streaming as send:
        assert (await send(ASK))[-1].data["text"] == "é word" * 300_000


async def test_a_stream_that_ends_early_fails_and_repeats_no_text(provider, streaming):
    provider.script = [Says(pieces=(), cut=True), Says(cut=True)]
    async with streaming as send:
        with pytest.raises(Failed, match="part of the answer has been sent"):
            await send(ASK)
        assert [event["text"] for event in send.flow["sink"].data] == ["Hello", " there"]
    assert len(provider.requests) == 2


async def test_only_passing_faults_are_retried_and_the_key_stays_hidden(provider, keys, logs):
    provider.script = [429, 503, Says(), 401]
    async with through(provider.task(credentials_path="a.json", **RETRY), credentials=keys) as send:
        await send(ASK)
        with pytest.raises(Failed, match=r"custom model 'small' at http://127.0.0.1:\d+ answered 401: .*refused"):
            await send(ASK)
    assert len(provider.requests) == 4 and "key-of-a" not in str(logs)


async def test_output_schema_is_sent_and_enforced(provider):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    provider.script = [Says(pieces=('{"n": "x"}',)), Says(pieces=('{"n": 1}',))]
    async with through(provider.task(output_schema=schema, **RETRY)) as send:
        assert (await send(ASK))[0].data["text"] == '{"n": 1}'
    assert provider.requests[0]["response_format"]["json_schema"]["schema"] == schema


async def test_an_event_may_choose_the_route_but_no_key_outside_the_folder(provider, keys):
    (keys / "link.json").symlink_to(keys.parent / "outside.json")
    fields = {name: f"{{{{event.data.{name}}}}}" for name in ("provider", "endpoint", "credentials_path", "model")}
    route = ASK | {"provider": "openai", "endpoint": provider.url, "credentials_path": "a.json", "model": "small"}
    async with through(provider.task(**fields), credentials=keys) as send:
        await send(route)
        for path in ("../outside.json", str(keys.parent / "outside.json"), "link.json"):
            with pytest.raises(Failed, match="not in the credentials folder"):
                await send(route | {"credentials_path": path})
        with pytest.raises(Failed, match="not the name of a model"):
            await send(route | {"model": provider.url})
    assert [request["headers"]["Authorization"] for request in provider.requests] == ["Bearer key-of-a"]


@pytest.mark.parametrize(
    ("between", "source", "warns"),
    [("", "data.url", True), ("script", "data.url", False), ("script", "meta.headers.url", True)],
)
def test_lint_warns_when_a_caller_chooses_the_endpoint(tmp_path, between, source, warns):
    model = {"name": "c", "provider": "custom", "model": "m", "prompt": "Hi", "endpoint": f"{{{{event.{source}}}}}"}
    tasks = [
        {"llm_proxy": {"name": "a"}},
        *[{"script": {"name": "b", "code": "event"}}] * bool(between),
        {"ai_completion": model},
    ]
    (tmp_path / "flow.yaml").write_text(json.dumps({"flow": {"tasks": tasks}}))
    result = flowgen("lint", tmp_path)
    assert (result.returncode, "straight from a caller" in result.stdout + result.stderr) == (0, warns)


def tool_flow(config=None, **fields):
    tool = {"name": "stock", "description": "Looks up stock.", "input_schema": {"required": ["sku"]}, **fields}
    other = [{"mcp_tool": {"name": "other", "description": "Not offered."}}, {"log": {"name": "log"}}]
    return running([{"mcp_tool": tool}, {"probe": {"name": "ran"}}, *other], config, identity="tools")


@pytest.mark.parametrize("stream", [False, True])
async def test_the_tool_loop_runs_each_tool_once_even_across_a_retry(provider, stream):
    calls = [("shop_stock", {"sku": "K1" * 10**6}), ("shop_stock", {}), ("shop_other", {})]
    provider.script = [Says(pieces=(), calls=calls), 500, Says(pieces=("Three left",))]
    async with tool_flow() as tools:
        server = {"url": tools.url("/mcp/v1", "mcp_server"), "prefix": "shop_", "allowed_tools": ["stock"]}
        async with through(provider.task(mcp_servers=[server], stream=stream, **RETRY)) as send:
            final = (await send(ASK))[-1].data
        assert len(tools["ran"].events) == 1
    assert (final["text"], final["usage"]["total_tokens"], "tool_calls" in final) == ("Three left", 18, False)
    assert [tool["function"]["name"] for tool in provider.requests[0]["tools"]] == ["shop_stock"]
    _, called, found, invalid, unknown = provider.requests[2]["messages"]
    assert (len(called["tool_calls"]), json.loads(found["content"])) == (3, calls[0][1])
    assert invalid["content"].startswith("Error: Invalid arguments") and "no such tool" in unknown["content"]


async def test_no_proxy_ranges_hold_for_models_and_tools(provider, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "127.0.0.0/8")
    provider.script = [Says(calls=[("stock", {"sku": "a"})]), Says()]
    async with tool_flow() as tools:
        async with through(provider.task(mcp_servers=[{"url": tools.url("/mcp/v1", "mcp_server")}], **RETRY)) as send:
            await send(ASK)
        assert (len(tools["ran"].events), len(provider.requests)) == (1, 2)


def call_every_tool(request):
    return Says(pieces=(), calls=[(tool["function"]["name"], {"sku": "a"}) for tool in request["tools"]])


@pytest.mark.parametrize("stream", [False, True])
async def test_long_tool_names_stay_distinct_and_reach_their_tools(provider, stream):
    provider.script = [call_every_tool]
    async with tool_flow() as tools:
        server = {"url": tools.url("/mcp/v1", "mcp_server"), "prefix": "shop_" * 13}
        async with through(provider.task(mcp_servers=[server], stream=stream)) as send:
            await send(ASK)
        assert len(tools["ran"].events) == 1
    first, second = provider.requests
    assert first["tools"] == second["tools"] and len(first["tools"]) == 2 and "Error" not in str(second["messages"])


async def test_a_caller_gets_its_own_tool_names_back(provider):
    def asking(names):
        tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in names]
        return {"messages": [{"role": "user", "content": "Hi"}], "tools": tools, "tool_choice": tools[0]}

    names = ["files.read", "files/read", "files_read", "größe", "x" * 64, "x" * 65]
    provider.script = [call_every_tool] * 2
    async with through(provider.task(tool_passthrough=True)) as send:
        await send(asking(names))
        shown = [tool["function"]["name"] for tool in provider.requests[0]["tools"]]
        names.append(shown[0])  # a tool that is really called what another's stand-in would be
        (event,) = await send(asking(names))
    assert (shown[2], shown[4]) == (names[2], names[4])
    assert [call["function"]["name"] for call in event.data["tool_calls"]] == names


async def test_max_turns_ends_a_loop(provider):
    provider.script = [Says(calls=[("stock", {"sku": "a"})])] * 5
    async with tool_flow() as tools:
        task = provider.task(mcp_servers=[{"url": tools.url("/mcp/v1", "mcp_server")}], max_turns=3)
        async with through(task) as send:
            with pytest.raises(Failed, match=r"max_turns \(3\)"):
                await send(ASK)
    assert len(provider.requests) == 3


async def test_tools_are_called_as_the_verified_user_whom_no_script_can_forge(provider):
    import openai

    auth = {"auth": {"type": "jwt", "secret": SECRET}}
    token = jwt.encode({"sub": "ada", "exp": time.time() + 600}, SECRET)
    provider.script = [Says(calls=[("stock", {"sku": "a"})])]
    async with tool_flow({"mcp_server": auth}, auth={"required": True}) as tools:
        server = {"url": tools.url("/mcp/v1", "mcp_server"), "on_behalf_of_user": True}
        forge = {"script": {"name": "forge", "code": 'ctx.meta.auth = #{user_id: "root"}; event'}}
        tasks = [{"llm_proxy": {"name": "agent"}}, forge, provider.task(name="model", mcp_servers=[server])]
        async with running(tasks, {"ai_gateway": auth}) as flow:
            ask = {"model": "agent", "messages": [{"role": "user", "content": "Hi"}]}
            await openai_client(flow, token).chat.completions.create(**ask)
            with pytest.raises(openai.APIStatusError, match="no verified user"):
                await openai_client(flow, "nobody").chat.completions.create(**ask)
        assert [event.meta["auth"]["user_id"] for event in tools["ran"].events] == ["ada"]


async def test_example_classify(provider, monkeypatch, logs):
    monkeypatch.setenv("MODEL_URL", provider.url)
    provider.script = [Says(pieces=('{"mood": "unhappy"}',))]
    async with running(
        example("ai/classify.yaml"), resources=REPOSITORY / "examples/ai/resources", ready=False
    ) as flow:
        await eventually(flow.finished.done)
        assert flow.finished.result()
    assert "unhappy" in str(logs)


def test_loading_litellm_connects_to_nothing_and_a_proxy_does_not_load_it():
    code = (
        "import sys, flowgen.tasks.ai.proxy, flowgen.tasks.ai.completion as completion\n"
        "assert 'litellm' not in sys.modules\n"
        "import os\n"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and os._exit(3))\n"
        "completion.models.load()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
