import base64
import gzip
import hashlib
import io
import json
import tarfile
import urllib.request
import uuid

import pyarrow
import pytest
from aiohttp import web

from tests.support.flows import Failed, eventually, example, running, through
from tests.support.servers import Debian, Process, free_port, port_is_open, require
from tests.support.web import answering

TAR_GZIP = "application/vnd.oci.image.layer.v1.tar+gzip"
BASIC = "Basic " + base64.b64encode(b"puller:s3cret").decode()
HTPASSWD = "puller:$2b$04$nrl2oKu3gkHFdF2OsagBv.zZWay.HDA10nwNV1sxnlm9eCJmPTZUy\n"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("registry"), free_port()
    (folder / "htpasswd").write_text(HTPASSWD)
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(folder)}}}
    config |= {
        "http": {"addr": f"127.0.0.1:{port}"},
        "auth": {"htpasswd": {"realm": "t", "path": f"{folder}/htpasswd"}},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    command = [require("docker-registry", Debian("docker-registry")), "serve", folder / "config.yml"]
    with Process(command, folder / "log", ready=lambda: port_is_open(port)):
        yield f"127.0.0.1:{port}"


class Artifact:
    def __init__(self, host, folder):
        self.host, self.name, self.login = host, f"team/{uuid.uuid4().hex}", folder / "oci.json"
        self.login.write_text(json.dumps({"auths": {f"https://{host}/v1/": {"auth": BASIC[6:]}}}))
        self.fields = {"artifact": f"{host}/{self.name}:v1", "credentials_path": str(self.login)}

    def task(self, **fields):
        return {"oci_sync": self.fields | fields}

    def push(self, *layers):
        """A layer is its content, its media type and perhaps a title."""
        kind = "application/vnd.oci.image.manifest.v1+json"
        manifest = {"schemaVersion": 2, "mediaType": kind, "layers": [self._blob(*layer) for layer in layers]}
        manifest["config"] = self._blob(b"{}", "application/vnd.oci.image.config.v1+json")
        return self.send("PUT", "manifests/v1", json.dumps(manifest).encode(), kind).headers["Docker-Content-Digest"]

    def send(self, method, path, body=None, kind="application/octet-stream", accept="*/*"):
        url = path if "://" in path else f"http://{self.host}/v2/{self.name}/{path}"
        headers = {"Authorization": BASIC, "Content-Type": kind, "Accept": accept}
        return urllib.request.urlopen(urllib.request.Request(url, body, headers, method=method))

    def _blob(self, content, kind, title=None):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self.send("PUT", f"{self.send('POST', 'blobs/uploads/').headers['Location']}&digest={digest}", content)
        annotations = {"annotations": {"org.opencontainers.image.title": title}} if title else {}
        return {"mediaType": kind, "digest": digest, "size": len(content), **annotations}


@pytest.fixture
def artifact(host, tmp_path):
    return Artifact(host, tmp_path)


def tar(files):
    """Bytes are a file's content, and text is a link's target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue(), TAR_GZIP


def zstd_tar():
    return pyarrow.compress(gzip.decompress(tar({"a": b"1"})[0]), "zstd", asbytes=True)


def contents(events):
    return {event.data["path"]: event.data["content"] for event in events}


async def test_titled_files_come_first_and_layers_overlay(artifact):
    lower = tar({"/a": b"old", "gone/x": b"", "opaque/x": b"", "link": "/etc/passwd"})
    upper = tar({"a": b"new", ".wh.gone": b"", "opaque/y": b"y", "opaque/.wh..wh..opq": b""})
    digest = artifact.push(lower, upper, (b"\xff", "image/png", "logo.png"), (b"z", "text/plain", "z.txt"))
    async with through(artifact.task()) as send:
        binary, *texts = await send()
        assert (binary.payload.content, binary.meta["path"]) == (b"\xff", "logo.png")
        assert list(contents(texts).items()) == [("z.txt", "z"), ("a", "new"), ("opaque/y", "y")]
        assert texts[0].data["artifact_digest"] == digest
        assert await send() == []
        artifact.push((b"2", "text/plain"))
        assert contents(await send()) == {"layer-0": "2"}
    async with through(artifact.task(artifact=f"{artifact.host}/{artifact.name}@{digest}")) as send:
        assert len(await send()) == 4


async def test_what_oras_pushed_is_read_by_the_example(artifact, tmp_path, monkeypatch, logs):
    from oras.client import OrasClient

    monkeypatch.chdir(tmp_path)
    (tmp_path / "prices.json").write_text('{"tea": 350}')
    client = OrasClient(hostname=artifact.host, insecure=True, auth_backend="basic")
    client.auth.set_basic_auth("puller", "s3cret")
    client.push(files=["prices.json"], target=artifact.fields["artifact"])
    async with running(example("sync/oci_files.yaml", tick={"interval": "50ms"}, artifact=artifact.fields)):
        await eventually(lambda: "prices.json" in str(logs) and "350" in str(logs))


@pytest.mark.parametrize(
    ("layer", "fields", "cause"),
    [
        (lambda: tar({"ok": b"", "a/../../etc/x": b""}), {}, "leads outside"),
        (lambda: (b"", "text/plain", "../x"), {}, "leads outside"),
        (lambda: tar({"a": b"0" * 600, "b": b"0" * 600}), {"max_total_size": 1000}, "max_total_size"),
        (lambda: (b"0" * 2000, "text/plain"), {"max_file_size": 1000}, "max_file_size"),
        (lambda: (b"no archive", TAR_GZIP), {}, "is not the archive"),
        (lambda: (tar({"a": b"1"})[0][:40], TAR_GZIP), {}, "is not the archive"),
        (lambda: (tar({"a": b"1"})[0][:-1], TAR_GZIP), {}, "is not the archive"),
        (lambda: (zstd_tar()[:-1], "application/vnd.oci.image.layer.v1.tar+zstd"), {}, "is not the archive"),
    ],
)
async def test_a_bad_artifact_emits_nothing(artifact, layer, fields, cause):
    artifact.push(layer())
    async with through(artifact.task(**fields)) as send:
        with pytest.raises(Failed, match=cause) as failed:
            await send()
        assert failed.value.permanent and send.flow["sink"].events == []


async def test_a_large_entry_is_refused_by_its_header_before_it_is_unpacked(artifact):
    import gzip

    header = tarfile.TarInfo("huge")
    header.size = 2**32
    # Only the start of its content is there, so unpacking it would end in another error.
    artifact.push((gzip.compress(header.tobuf() + bytes(2**16)), TAR_GZIP))
    async with through(artifact.task()) as send:
        with pytest.raises(Failed, match="4,294,967,296 bytes, more than max_file_size"):
            await send()


async def test_a_token_service_is_used_and_a_changed_layer_is_noticed(artifact):
    artifact.push((b"genuine", "text/plain", "a"))
    port, tampering = free_port(), []

    async def answer(request):
        if request.path == "/token":
            granted = request.headers.get("Authorization") == BASIC and "pull" in request.query["scope"]
            return web.json_response({"token": "granted"}, status=200 if granted else 401)
        if request.headers.get("Authorization") != "Bearer granted":
            challenge = (
                f'Bearer realm="http://127.0.0.1:{port}/token",service="t",scope="repository:{artifact.name}:pull"'
            )
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})
        real = artifact.send(request.method, f"http://{artifact.host}{request.path}", accept=request.headers["Accept"])
        body = real.read().replace(b"genuine", b"changed" if tampering else b"genuine")
        return web.Response(body=body, headers={name: real.headers[name] for name in ("Docker-Content-Digest",)})

    artifact.login.write_text('{"username": "puller", "password": "s3cret"}')
    task = artifact.task(artifact=f"127.0.0.1:{port}/{artifact.name}:v1", force_pull=True)
    async with answering(answer, port), through(task) as send:
        assert contents(await send()) == {"a": "genuine"}
        tampering.append(True)
        with pytest.raises(Failed, match="digest"):
            await send()
