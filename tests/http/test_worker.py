"""The HTTP tasks in a whole worker."""

import asyncio
import json

import aiohttp
import psutil
import pytest
import yaml
from aiohttp import web

from tests.support.flows import REPOSITORY, Failed, WorkerProcess, eventually, flowgen, running, through

EXAMPLES = REPOSITORY / "examples/http"


def posts(**fields):
    return {"http_endpoint": {"name": "in", "method": "POST", "endpoint": "/in", **fields}}


def forwards(url, **fields):
    return {
        "http_request": {"name": "out", "method": "POST", "endpoint": url, "payload": {"from_event": True}, **fields}
    }


async def post(rig, url, data):
    async with rig.session.post(url, json=data) as response:
        return response.status, await response.read()


async def test_the_order_example(rig):
    async with running((EXAMPLES / "order_api.yaml").read_text()) as flow:
        status, body = await post(rig, flow.url("/orders/7/lines"), {"lines": [{"sku": "tea"}, {"sku": "cup"}]})
    assert (status, json.loads(body)) == (200, [{"sku": "tea"}, {"sku": "cup"}])


async def test_the_webhook_example(rig, monkeypatch):
    crm = await rig.receiver()
    monkeypatch.setenv("CRM_URL", crm.url)
    async with running((EXAMPLES / "forward_webhook.yaml").read_text()) as flow:
        assert await post(rig, flow.url("/signups"), {"id": 7, "email": "ada@example.com"}) == (200, b"")
    assert (crm.last.method, crm.last.target) == ("PUT", "/contacts/ada%40example.com")
    assert json.loads(crm.last.body) == {"signup_id": 7, "source": "website"}


async def test_the_upload_example_stores_files_byte_for_byte(rig, monkeypatch, tmp_path):
    monkeypatch.setenv("UPLOADS_URL", (tmp_path / "uploads").as_uri())
    files = {"logo.png": bytes(range(256)), "größen.csv": "a,ü\r\n".encode("utf-16")}
    async with running((EXAMPLES / "upload.yaml").read_text()) as flow:
        for name, content in {**files, "../outside": b"1"}.items():
            form = aiohttp.FormData(quote_fields=False)
            form.add_field("file", content, filename=name)
            async with rig.session.post(flow.url("/uploads"), data=form) as response:
                assert response.status == (200 if name in files else 500)
    assert {path.name: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == files


async def test_convert_to_bytes_takes_only_base64():
    async with through({"convert": {"target_format": "bytes"}}) as send:
        assert (await send("/w\nA="))[0].payload.content == b"\xff\0"
        for data in ("é", "a-b!", {"content": "text"}):
            with pytest.raises(Failed, match="base64"):
                await send(data)


async def test_parallel_instances_share_the_requests(rig):
    async with running({"parallel_instances": 3, "tasks": [posts(), {"probe": {"name": "sink"}}]}) as flow:
        for number in range(6):
            await post(rig, flow.url("/in"), number)
        assert [len(graph.tasks[1].events) for graph in flow.runner.graphs] == [2, 2, 2]


async def test_a_buffer_flushes_when_no_more_bytes_fit(rig):
    tasks = [
        posts(max_body_bytes=50_000),
        {"buffer": {"name": "batch", "size": 100, "timeout": "1h"}},
        {"probe": {"name": "sink"}},
    ]
    async with running(tasks, {"http_server": {"max_pending_bytes": 100_000}}) as flow:
        answers = await asyncio.gather(*(post(rig, flow.url("/in"), letter * 40_000) for letter in "ab"))
        assert answers == [(200, b"")] * 2
        assert [data["batch_size"] for data in flow["sink"].data] == [2]


async def test_a_buffer_gives_an_array_whatever_the_count(rig):
    tasks = [
        posts(response="result"),
        {"iterate": {"name": "each"}},
        {"buffer": {"name": "all", "size": 100, "flush_on_completion": True}},
    ]
    async with running(tasks) as flow:
        _, body = await post(rig, flow.url("/in"), ["only"])
    assert json.loads(body)["batch"] == ["only"]


def test_lint_takes_variables_and_the_other_tasks_fields_and_finds_clashes(tmp_path):
    def lint(*tasks):
        (tmp_path / "flow.yaml").write_text(yaml.safe_dump({"flow": {"tasks": list(tasks)}}))
        done = flowgen("lint", tmp_path / "flow.yaml")
        return done.returncode, done.stdout + done.stderr

    first = posts(endpoint="/o/{id}", timeout="1s", ack_timeout="{{env.WAIT}}")
    out = forwards("{{env.URL}}", method="{{env.METHOD}}", ack_timeout="1s")
    hook = posts(name="hook", endpoint="/hooks/{{env.SECRET}}")
    log = {"log": {"name": "show"}}
    code, text = lint(first, out, hook, log)
    assert code == 0, text
    code, text = lint(first, out, posts(name="again", endpoint="/o/{key}"), log)
    assert code == 1
    assert "POST /o/{}" in text


async def port_of(worker):
    await worker.ready()
    return int(worker.logs("Listening on")[0]["message"].rpartition(":")[2].partition("/")[0])


async def test_a_secret_path_answers_but_is_not_logged(rig, tmp_path):
    tasks = [posts(endpoint="/hooks/{{env.HOOK}}"), {"log": {"name": "show", "include_meta": True}}]
    with WorkerProcess(tmp_path, tasks, {"http_server": {"port": 0}}, env={"HOOK": "s3cret"}) as worker:
        assert await post(rig, f"http://127.0.0.1:{await port_of(worker)}/hooks/s3cret", 1) == (200, b"")
        assert worker.logs("/hooks/{{env.HOOK}}")
        assert "s3cret" not in worker.log_file.read_text()


async def test_sigterm_answers_the_requests_in_progress(rig, tmp_path):
    release = asyncio.Event()

    async def respond(received):
        await release.wait()
        return web.Response(body=received.body)

    sink = await rig.receiver(respond)
    tasks = [posts(response="result"), forwards(sink.url)]
    with WorkerProcess(tmp_path, tasks, {"http_server": {"port": 0}}) as worker:
        url = f"http://127.0.0.1:{await port_of(worker)}/in"
        calls = asyncio.gather(*(post(rig, url, number) for number in range(10)))
        await eventually(lambda: len(sink.requests) == 10)
        exited = asyncio.create_task(worker.terminate())

        async def is_stopping():
            async with rig.session.post(url, data=b"not json") as response:
                return response.status == 503

        await eventually(is_stopping)
        release.set()
        assert await calls == [(200, str(number).encode()) for number in range(10)]
        assert await exited == 0


@pytest.mark.parametrize("leaves", [True, False], ids=["abandoned", "waiting"])
async def test_memory_stays_flat_while_the_sink_is_stalled(rig, tmp_path, leaves):
    sink = await rig.receiver(lambda received: asyncio.Event().wait())
    tasks = [posts(max_body_bytes=100_000, ack_timeout="none"), forwards(sink.url, max_in_flight=2, timeout="none")]
    body = json.dumps({"rows": ["x" * 100] * 500}).encode()
    message = b"POST /in HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    # Callers that leave get room for all that they offer, so that only withdrawing them keeps memory down.
    config = {"http_server": {"port": 0, "max_pending_bytes": 2**30 if leaves else 2**21}}

    async def offer():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(message)
        if leaves:
            writer.write_eof()
        await reader.read(100)
        writer.close()

    async def offer_many(count):
        async def caller():
            for _ in range(count // 10):
                await offer()

        await asyncio.gather(*(caller() for _ in range(10)))

    with WorkerProcess(tmp_path, tasks, config) as worker:
        port = await port_of(worker)
        for _ in range(5 if leaves else 60):
            _, writer = await asyncio.open_connection("127.0.0.1", port)
            rig.cleanup.callback(writer.close)
            writer.write(message)
        await eventually(lambda: len(sink.requests) == 2)
        await offer_many(300)
        before = psutil.Process(worker.process.pid).memory_info().rss
        await offer_many(3000)  # 150 MB
        grown = psutil.Process(worker.process.pid).memory_info().rss - before
        assert grown < 10 * 2**20
        assert len(sink.requests) == 2
