import hashlib
import hmac
import json

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.support.flows import REPOSITORY, example, flowgen, running


async def test_the_example_checks_enriches_and_routes(tmp_path, monkeypatch):
    posted, is_down = [], False

    async def api(request):
        if is_down:
            return web.Response(status=503)
        if request.method == "GET":
            return web.json_response({"blocked": request.path == "/customers/13"})
        posted.append((request.path, await request.json()))
        return web.json_response({})

    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/webhook.json").write_text('{"secret": "s3cret"}')
    async with RawTestServer(api) as server, aiohttp.ClientSession() as session:
        monkeypatch.setenv("API", str(server.make_url("")).rstrip("/"))
        async with running(example("webhook/route_orders.yaml"), credentials=tmp_path) as flow:

            async def post(secret=b"s3cret", **changes):
                body = json.dumps({"id": "a", "customer_id": 1, "cents": 450} | changes).encode()
                signature = hmac.new(secret, body, hashlib.sha256).hexdigest()
                headers = {"X-Signature": signature, "Content-Type": "application/json"}
                answer = await session.post(flow.url("/orders"), data=body, headers=headers)
                return answer.status, await answer.json(content_type=None)

            assert [(await post(**order))[0] for order in ({}, {"cents": 50000}, {"customer_id": 13})] == [200] * 3
            assert [path for path, _ in posted] == ["/shipments/standard", "/shipments/express", "/reviews"]
            assert posted[0][1] == {"id": "a", "customer_id": 1, "cents": 450, "customer": {"blocked": False}}
            assert (await post(secret=b"other"))[0] == 401
            assert await post(cents="private") == (422, {"error": '/cents: must satisfy type: "integer"'})
            is_down = True
            assert await post() == (500, {"error": "the flow failed"})
            assert len(posted) == 3


def test_the_graph_labels_each_route():
    drawn = flowgen("graph", REPOSITORY / "worker/flowgen/templates/webhook/route_orders.yaml").stdout
    assert 't2 -->|"otherwise"| t5' in drawn and "http_request into customer" in drawn
    assert 't2 -->|"event.data.customer.blocked #61;#61; true"| t3' in drawn
