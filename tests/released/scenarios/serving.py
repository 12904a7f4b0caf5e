"""What a running worker answers on its listeners, and the metrics that it has then."""

import json

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tests.ai.provider import Provider
from tests.released.scenarios.workers import jetstream, settled, worker
from tests.support.flows import eventually
from tests.support.nats import NatsServer
from tests.support.servers import free_port

FLOW = """
- generate: {name: tick, interval: 100ms, payload: {n: 1}}
- nats_jetstream_subscriber: {name: queue, url: "{{env.NATS}}", subject: "in.>"}
- http_endpoint: {name: request, endpoint: /quote, method: POST, response: result, max_body_bytes: 100}
- mcp_tool: {name: tool, description: Gives its arguments back.}
- script: {name: echo, depends_on: [tick, queue, request, tool], code: event.data}
- llm_proxy: {name: assistant, protocol: both, models: [quick]}
- ai_completion:
    {name: answer, provider: custom, endpoint: "{{env.MODEL}}", model: small, prompt: "{{event.data.prompt}}"}
"""
_CHAT = {"model": "assistant/quick", "max_tokens": 10, "messages": [{"role": "user", "content": "Hi"}]}
_CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
_HEALTH = ("/livez", "/healthz", "/readyz", "/metrics", "/", "/ui/view.js", "/ui/view.css", "/ui/state")
# Each is a listener, a path and, for a POST, its body.
REQUESTS = [
    *(["health", path, None] for path in (*_HEALTH, "/ui/tap?task=tick&flow=orders.v2")),
    ["http_server", "/quote", {"n": 1}],
    ["http_server", "/api/flowgen/workers/v1/quote", {"n": 1}],
    ["http_server", "/quote?too=large", "x" * 200],
    ["mcp_server", "/mcp/v1", _CALL],
    ["mcp_server", "/mcp/v1/", _CALL],
    ["ai_gateway", "/v1/models", None],
    ["ai_gateway", "/v1/chat/completions", _CHAT],
    ["ai_gateway", "/v1/messages", _CHAT],
]


async def record(release, checkout, folder):
    release.write("serving.json", {"flow": FLOW, "requests": REQUESTS, **await observe(FLOW, REQUESTS, folder)})


async def observe(flow, requests, folder):
    listeners = {name: {"port": free_port()} for name in ("health", "http_server", "mcp_server", "ai_gateway")}
    with NatsServer(folder / "nats") as server:
        async with jetstream(server, "in"), Provider().serving() as model, aiohttp.ClientSession() as session:
            with worker(folder, flow, {"NATS": server.url, "MODEL": model.url}, listeners) as process:
                await settled(process, tick=1)
                routes = {
                    f"{listener} {path}": await _answer(session, listeners[listener]["port"], path, body)
                    for listener, path, body in requests
                }
                await eventually(lambda: process.metric("flowgen_source_backlog") is not None)
                return {"routes": routes, "metrics": _metrics(process.get("/metrics"))}


async def _answer(session, port, path, body):
    accept = {"Accept": "application/json, text/event-stream"} if path.startswith("/mcp") else {}
    url = f"http://127.0.0.1:{port}{path}"
    async with session.request("GET" if body is None else "POST", url, json=body, headers=accept) as response:
        answer = {"status": response.status, "type": response.content_type}
        if response.content_type.endswith("json"):
            answer["keys"] = _keys(json.loads(await response.content.readline()))
        return answer


def _keys(value):
    """The keys at every depth. A list has those of its first item."""
    if isinstance(value, list) and value:
        return _keys(value[0])
    return {key: _keys(item) for key, item in value.items()} if isinstance(value, dict) else {}


def _metrics(text):
    """Each metric's type, and for each label the values that it has, as keys so that more may come."""
    found = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if sample.name.startswith(("flowgen_", "process_")):
                labels = found.setdefault(sample.name, {"type": family.type, "labels": {}})["labels"]
                for label, value in sample.labels.items():
                    labels[label] = labels.get(label, {}) | ({} if label in ("task", "task_type") else {value: True})
    return found
