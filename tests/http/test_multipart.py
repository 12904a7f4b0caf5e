import base64
import gzip
import hmac
import json

import aiohttp
import pytest

from tests.http.rig import echo, endpoint

TYPE = {"Content-Type": "multipart/form-data; boundary=cut"}
PICTURE = b"\x89PNG\r\n--cu\r\n" + bytes(range(256))


def form(*parts):
    """Each part is the rest of its Content-Disposition, with any further headers, and its content."""
    head = b"--cut\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n"
    return b"".join(head % (headers.encode(), content) for headers, content in parts) + b"--cut--\r\n"


def file(name, content, text, content_type=None):
    facts = {"filename": name, "content_type": content_type, "size": len(content)}
    return facts | {"content": text, "content_base64": base64.b64encode(content).decode()}


async def test_fields_and_files_become_a_map(rig):
    await rig.flow(endpoint(response="result"), echo())
    sent = aiohttp.FormData([("plan", "007"), ("tag", "é"), ("tag", ""), ("note", "a\r\nb\r\n")], quote_fields=False)
    sent.add_field("upload", PICTURE, filename="größe; 1.png", content_type="image/png")
    sent.add_field("upload", "a,ü".encode("utf-16"), filename="a.csv", content_type="text/csv")
    assert (await rig.result(data=sent))["data"] == {
        "plan": "007",
        "tag": ["é", ""],
        "note": "a\r\nb\r\n",
        "upload": [
            file("größe; 1.png", PICTURE, None, "image/png"),
            file("a.csv", "a,ü".encode("utf-16"), "a,ü", "text/csv"),
        ],
    }


@pytest.mark.parametrize(
    ("headers", "content", "value"),
    [
        ('name="a"; filename=""', b"", None),
        ('name="a"; filename="empty"', b"", file("empty", b"", "")),
        ("name=a; filename=x; filename*=utf-8''%E2%82%AC.txt", b"1", file("€.txt", b"1", "1")),
        ('name="a"\r\nContent-Type: text/plain; charset=iso-8859-1', b"\x80", "€"),
        ('name="a"\r\nContent-Type: a/b; charset=utf-7', b"+2AA-", file(None, b"+2AA-", None, "a/b; charset=utf-7")),
        ('name="a"', b"\xf8", file(None, b"\xf8", None)),
        ('name="a"\r\nContent-Transfer-Encoding: base64', b"w6\r\nk=", "é"),
        ('name="a"\r\nContent-Transfer-Encoding: quoted-printable', b"=C3=A9", "é"),
    ],
)
async def test_parts_as_other_clients_write_them(rig, headers, content, value):
    await rig.flow(endpoint(response="result"), echo())
    assert (await rig.result(data=form((headers, content)), headers=TYPE))["data"] == {"a": value}


async def test_a_form_that_is_cut_anywhere_is_refused(rig):
    flow = await rig.flow(endpoint(), echo())
    body = form(("name=a", b"1"), ("name=b", b"2")).rstrip()
    assert {await rig.status(data=body[:size], headers=TYPE) for size in range(1, len(body))} == {400}
    assert flow.inlet.stats.received == 0
    assert await rig.status(data=body, headers=TYPE) == 200


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (form(*[("name=a", b"")] * 1001), TYPE, 413, "1,000 parts"),
        (form(("name=a", bytes(100_000))), TYPE, 413, "100,000 bytes"),
        (form(("name=" + "a" * 5000, b"")), TYPE, 400, "4,096 bytes"),
        (form(("name=a" + "\r\nX: y" * 16, b"")), TYPE, 400, "16 headers"),
        (form(('name="' + ";" * 4000, b"")), TYPE, 400, "32 semicolons"),
        (form(("name=a; filename*=x; filename*0=y", b"")), TYPE, 400, "numbered pieces"),
        (form(("name=a; filename*=utf-7''+2AA-", b"")), TYPE, 400, "not UTF-8"),
        (form(("filename=a", b"")), TYPE, 400, "no name"),
        (form(("name=?", b"")).replace(b"?", b"\xf8"), TYPE, 400, "not UTF-8"),
        (form(("name=a", b"")), {"Content-Type": "multipart/form-data"}, 400, "must name the boundary"),
        (form(("name=a", b"")), {"Content-Type": "multipart/form-data; boundary=other"}, 400, "boundary"),
        (form(("name=a", b"")), {"Content-Type": "multipart/mixed; boundary=cut"}, 415, "only multipart/form-data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_forms_are_refused(rig, body, headers, status, cause):
    await rig.flow(endpoint(max_body_bytes=100_000), echo())
    refusal = await rig.call(data=body, headers=headers)
    assert refusal.status == status
    assert cause in (await refusal.json())["error"]


async def test_a_signature_covers_the_form_as_it_was_sent(rig, tmp_path):
    (tmp_path / "signing.json").write_text(json.dumps({"secret": "a-secret"}))
    await rig.flow(endpoint(signature={"scheme": "github", "credentials_path": "signing.json"}), echo())
    body = form(("name=a; filename=a.png", PICTURE))
    packed = gzip.compress(body)
    for signed, status in ((packed, 200), (body, 401)):
        signature = {"X-Hub-Signature-256": "sha256=" + hmac.digest(b"a-secret", signed, "sha256").hex()}
        assert await rig.status(data=packed, headers=TYPE | signature | {"Content-Encoding": "gzip"}) == status
