import asyncio
import base64
import json
import os

import pytest
from aiohttp import web

from flowgen.store.memory import MemoryBackend
from tests.support.flows import Failed, WorkerProcess, eventually, example, running, through
from tests.support.servers import free_port, run
from tests.support.web import answering

TOKEN = "s3cret-token"


class Repository:
    """Served by `git http-backend`, behind a check of the token."""

    def __init__(self, folder):
        self.folder = folder / "flows"
        self.port = free_port()
        self.downloads = 0
        self.lost_bytes = 0
        self.speaks_version_2 = True
        (folder / "git.json").write_text(json.dumps({"token": TOKEN}))
        url = f"http://127.0.0.1:{self.port}/flows"
        self.fields = {"repository_url": url, "credentials_path": str(folder / "git.json")}
        run("git", "init", "--initial-branch=main", self.folder)

    def commit(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        git = ("git", "-C", self.folder, "-c", "user.name=test", "-c", "user.email=test@example.com")
        run(*git, "add", "--all")
        run(*git, "commit", "--no-gpg-sign", "--message=change")
        return run(*git, "rev-parse", "HEAD").strip()

    def task(self, **fields):
        return {"git_sync": self.fields | fields}

    async def answer(self, request):
        if (
            request.headers.get("Authorization")
            != f"Basic {base64.b64encode(f'x-access-token:{TOKEN}'.encode()).decode()}"
        ):
            return web.Response(status=401)
        body = await request.read()
        self.downloads += b"want " in body
        env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(self.folder.parent), "GIT_HTTP_EXPORT_ALL": "1"}
        env |= {"PATH_INFO": request.path, "QUERY_STRING": request.query_string, "REQUEST_METHOD": request.method}
        env |= {"CONTENT_TYPE": request.content_type, "CONTENT_LENGTH": str(len(body))}
        env["GIT_PROTOCOL"] = request.headers.get("Git-Protocol", "") * self.speaks_version_2
        git = await asyncio.create_subprocess_exec("git", "http-backend", env=env, stdin=-1, stdout=-1)
        head, _, content = (await git.communicate(body))[0].partition(b"\r\n\r\n")
        if self.lost_bytes and b"want " in body:
            content = content[: -self.lost_bytes]
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return web.Response(status=int(headers.pop("Status", "200")[:3]), headers=headers, body=content)


@pytest.fixture
async def repository(tmp_path):
    repository = Repository(tmp_path)
    async with answering(repository.answer, repository.port):
        yield repository


def paths(events):
    return [event.meta.get("path") or event.data["path"] for event in events]


@pytest.mark.parametrize("how", ["version 2", "version 0", "local"])
async def test_files_are_emitted_once_for_each_commit(repository, how):
    repository.speaks_version_2 = how == "version 2"
    commit = repository.commit({"flows/a.yaml": "é", "flows/deep/b.bin": b"\xff", "README": "x"})
    task = repository.task(path="flows", **({"repository_url": str(repository.folder)} if how == "local" else {}))
    backend = MemoryBackend()
    async with through(task, backend=backend) as send:
        text, binary = await send()
    assert text.data == {"path": "a.yaml", "content": "é", "commit": commit}
    assert (binary.payload.content, binary.meta["path"]) == (b"\xff", "deep/b.bin")
    async with through(task, backend=backend) as send:
        assert await send() == []
        repository.commit({"flows/c": ""})
        assert paths(await send()) == ["a.yaml", "c", "deep/b.bin"]
    assert repository.downloads == (0 if how == "local" else 2)


async def test_a_commit_counts_only_once_it_is_acked(repository):
    repository.commit({"a": "1", "b": "2"})
    async with through(repository.task()) as send:
        sink = send.flow["sink"]
        sink.behave = lambda event: 1 / (event.data["path"] == "a") and None
        with pytest.raises(Failed):
            await send()
        sink.behave = sink.forward
        assert paths(await send()) == ["a", "b"]
        assert await send() == []


async def test_two_tasks_on_one_repository_do_not_suppress_each_other(repository):
    repository.commit({"a/1": "", "b/2": ""})
    async with through(repository.task(path="a"), repository.task(path="b")) as send:
        assert paths(await send()) == ["2"]


async def test_links_are_skipped_and_clone_path_is_left_alone(repository, tmp_path):
    (repository.folder / "link").symlink_to(tmp_path / "git.json")
    repository.commit({"a": "1"})
    before = sorted(tmp_path.iterdir())
    async with through(repository.task(clone_path=str(tmp_path), force_pull=True)) as send:
        assert paths(await send()) == paths(await send()) == ["a"]
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize("limit", ["max_file_size", "max_total_size", "max_repository_size"])
async def test_a_commit_past_a_limit_emits_nothing(repository, limit):
    repository.commit({"a": "1", "big": "0" * 200_000})
    async with through(repository.task(**{limit: 100_000})) as send:
        with pytest.raises(Failed, match=limit):
            await send()
        assert send.flow["sink"].events == []


async def test_a_pack_that_is_cut_emits_nothing(repository):
    repository.commit({"a.txt": "a", "b.txt": "b"})
    async with through(repository.task(retry={"max_attempts": 1})) as send:
        for repository.lost_bytes in (4, 10, 100):
            with pytest.raises(Failed, match=r"cut short|damaged pack"):
                await send()
        assert send.flow["sink"].events == []


async def test_a_wrong_branch_or_token_is_explained(repository, tmp_path, logs):
    repository.commit({"a": "1"})
    async with through(repository.task(branch="master")) as send:
        with pytest.raises(Failed, match="no branch 'master'; its default branch is 'main'"):
            await send()
    (tmp_path / "git.json").write_text('{"token": "wrong-token"}')
    async with running([{"feed": {"name": "in"}}, repository.task(name="git")], ready=False):
        await eventually(lambda: "token may read the repository" in str(logs))
    assert "wrong-token" not in str(logs)


async def test_example_fifty_files_become_one_batch_and_running_flows(repository, nats_server, tmp_path, monkeypatch):
    def flow(text):
        return json.dumps(
            {
                "flow": {
                    "tasks": [{"generate": {"name": "a", "interval": "200ms", "payload": text}}, {"log": {"name": "b"}}]
                }
            }
        )

    idle = json.dumps({"flow": {"tasks": [{"generate": {"name": "a", "interval": "1h"}}]}})
    repository.commit({"flows/hello.yaml": flow("first version")} | {f"flows/idle{n}.yaml": idle for n in range(49)})
    monkeypatch.setenv("NATS_URL", nats_server.url)
    config = {"cache": {"type": "nats", "url": nats_server.url}, "flows": {"cache": {"enabled": True}}}
    syncing = example("sync/git_to_flows.yaml", tick={"interval": "200ms"}, repository=repository.fields)
    with WorkerProcess(tmp_path / "worker", idle, config) as worker:
        await worker.ready()
        async with running(syncing) as started:
            await eventually(
                lambda: "first version" in worker.log_file.read_text() and len(worker.logs("Flow started")) == 51, 60
            )
            assert started.stats("store").received == 1
            repository.commit({"flows/hello.yaml": flow("second version")})
            await eventually(lambda: "second version" in worker.log_file.read_text())
            assert (started.stats("store").received, len(worker.logs("Flow started"))) == (2, 52)
