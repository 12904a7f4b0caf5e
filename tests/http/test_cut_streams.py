"""A body that is cut at any byte fails, however it is compressed and framed."""

import asyncio
import gzip
import random
import socket
import struct
import zlib

import brotli
import pyarrow
import pytest

from flowgen.clients.content_encodings import MAX_MEMBERS, Damaged, unpacker_for
from flowgen.events.payloads import Payload
from tests.http.rig import echo, endpoint, status_of

ROWS = b"".join(b"%d,row\n" % number for number in range(20))
PACKERS = {
    "gzip": ("gzip", gzip.compress),
    "deflate": ("deflate", zlib.compress),
    "bare deflate": ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    "br": ("br", lambda data: brotli.compress(data, quality=1)),
    "zstd": ("zstd", lambda data: pyarrow.compress(data, "zstd", asbytes=True)),
}
FRAMINGS = {
    "sized": lambda body: b"Content-Length: %d\r\n\r\n%b" % (len(body), body),
    "chunked": lambda body: b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body),
    "closed": lambda body: b"\r\n" + body,
}
each_packer = pytest.mark.parametrize(("encoding", "pack"), PACKERS.values(), ids=PACKERS)


@pytest.fixture
def fetch(rig):
    """Calls a server that sends the given rest of an answer, and hangs up."""

    async def fetch(rest, encoding=None, status=200, reset=False, **fields):
        async def serve(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            named = f"Content-Encoding: {encoding}\r\n" if encoding else ""
            writer.write(f"HTTP/1.1 {status} X\r\nConnection: close\r\n{named}".encode() + rest)
            if reset:
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            writer.close()

        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            return await (await rig.caller(url, response_type="bytes", **fields)).send()

    return fetch


def is_transient(result):
    return not isinstance(result, Payload) and not result.permanent and "cut short" in result.message


@each_packer
@pytest.mark.parametrize("framing", FRAMINGS)
async def test_an_answer_whose_compressed_stream_is_cut_fails(fetch, encoding, pack, framing):
    packed, frame = pack(ROWS), FRAMINGS[framing]
    assert (await fetch(frame(packed), encoding)).content == ROWS
    for size in (1, len(packed) // 2, len(packed) - 1, *([0] if framing == "closed" else [])):
        assert is_transient(await fetch(frame(packed[:size]), encoding)), size


@pytest.mark.parametrize(("framing", "lost"), [("sized", 1), ("sized", len(ROWS)), ("chunked", 5), ("chunked", 20)])
async def test_an_answer_that_ends_before_its_framing_does_fails(fetch, framing, lost):
    assert is_transient(await fetch(FRAMINGS[framing](ROWS)[:-lost]))


async def test_an_answer_with_no_length_fails_when_its_connection_is_reset(fetch):
    assert (await fetch(b"\r\n" + ROWS)).content == ROWS
    assert is_transient(await fetch(b"\r\n" + ROWS, reset=True))


async def test_an_answer_without_a_body_may_name_an_encoding(fetch):
    assert (await fetch(b"Content-Length: 0\r\n\r\n", "gzip")).content == b""
    assert (await fetch(b"\r\n", "gzip", 204)).content == b""
    assert (await fetch(b"\r\n", "gzip", method="HEAD")).content == b""
    assert (await fetch(b"\r\n", "gzip", method="POST")).content == b""


@pytest.mark.parametrize("tail", [b"\n", b"\r\n", b" \n\n"])
async def test_a_line_end_may_follow_a_gzip_answer(fetch, tail):
    assert (await fetch(FRAMINGS["sized"](gzip.compress(ROWS) + tail), "gzip", method="POST")).content == ROWS


async def test_a_refusal_keeps_its_status_when_its_page_is_cut(fetch):
    failure = await fetch(b"\r\n" + gzip.compress(b"no such order")[:-4], "gzip", 404)
    assert failure.permanent
    assert "status 404: no such order" in failure.message


@each_packer
async def test_unpacking_stops_at_the_limit(fetch, encoding, pack):
    endless = pack(bytes(2**23))[:-1]
    failure = await fetch(b"\r\n" + endless, encoding, max_response_bytes=1000)
    assert failure.permanent
    assert "max_response_bytes (1,000)" in failure.message


def unpack(encoding, packed, step):
    unpacker = unpacker_for(encoding)
    pieces = [piece for at in range(0, len(packed), step) for piece in unpacker.feed(packed[at : at + step])]
    unpacker.finish()
    return b"".join(pieces)


@each_packer
def test_a_stream_is_whole_however_it_arrives_and_cut_at_every_other_length(encoding, pack):
    packed = pack(ROWS)
    assert unpack(encoding, packed, 1) == ROWS
    for size in range(len(packed)):
        with pytest.raises(Damaged):
            unpack(encoding, packed[:size], 7)
    for step in (1, 1000):
        with pytest.raises(Damaged):
            unpack(encoding, packed + b"more", step)
    large = random.Random(1).randbytes(50_000) + bytes(5 * 2**20) + ROWS
    assert unpack(encoding, pack(large), 40_000) == large


@pytest.mark.parametrize("name", ["gzip", "deflate", "zstd"])
def test_every_member_is_read(name):
    encoding, pack = PACKERS[name]
    packed = pack(ROWS) + pack(b"") + pack(bytes(2**20)) + pack(b"last")
    for step in (1, len(pack(ROWS)), len(packed)):
        assert unpack(encoding, packed, step) == ROWS + bytes(2**20) + b"last"
    with pytest.raises(Damaged, match="cut short"):
        unpack(encoding, packed[:-1], 100)


def test_gzip_may_be_padded_but_its_members_are_limited():
    assert unpack("gzip", gzip.compress(ROWS) + bytes(600), 100) == ROWS
    with pytest.raises(Damaged, match="100,000"):
        unpack("gzip", gzip.compress(b"") * (MAX_MEMBERS + 1), 2**20)


@each_packer
async def test_a_request_is_unpacked_whole_or_refused(rig, encoding, pack):
    flow = await rig.flow(endpoint(response="result", max_body_bytes=1000), echo())
    headers = {"Content-Encoding": encoding, "Content-Type": "text/csv"}
    assert await rig.status(data=pack(ROWS)[:-1], headers=headers) == 400
    assert await rig.status(data=pack(bytes(1001)), headers=headers) == 413
    assert flow.inlet.stats.received == 0
    assert (await rig.result(data=pack(ROWS), headers=headers))["data"] == ROWS.decode()


@pytest.mark.parametrize(("framing", "lost"), [("sized", 1), ("chunked", 5), ("chunked", 20)])
async def test_a_request_that_ends_early_never_enters_the_flow(rig, framing, lost):
    flow = await rig.flow(endpoint(), echo())
    whole = b"POST /in HTTP/1.1\r\nHost: t\r\nContent-Type: text/csv\r\n" + FRAMINGS[framing](ROWS)
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
    writer.write(whole[:-lost])
    writer.write_eof()
    assert b"200 OK" not in await reader.read()
    writer.close()
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
    writer.write(whole)
    assert await status_of(reader) == 200
    writer.close()
    assert flow.inlet.stats.received == 1
