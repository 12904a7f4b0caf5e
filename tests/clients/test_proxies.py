import os
import urllib.request

import pytest

from flowgen.clients import proxies


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "proxied"),
    [
        ("10.0.0.0/8", ["10.96.0.1", "10.0.0.1:8080"], ["11.0.0.1", "10.example", "[::1]"]),
        ("10.1.2.3/16:8080", ["10.1.9.9:8080"], ["10.1.9.9"]),
        ("10.0.0.1:80", ["10.0.0.1"], ["10.0.0.1:81", "10.0.0.11"]),
        ("fd00::/8", ["[fd12::1]", "[FD12::1]:81"], ["[fe80::1]", "10.0.0.1"]),
        ("::1, [fd00::2]", ["[0:0::1]", "[fd00::2]:81"], ["[::2]"]),
        ("[::1]:81,[fd00::]/8", ["[::1]:81", "[fd00::9]"], ["[::1]"]),
        (".svc *.Local,shop.example", ["a.b.svc", "svc", "x.local.", "eu.shop.example"], ["asvc", "myshop.example"]),
        ("shop.example:81", ["eu.shop.example:81"], ["shop.example"]),
        ("localhost, *", ["shop.example", "[::1]"], []),
        (",10.0.0.0/99,.,a:b,[", [], ["10.0.0.1", "shop.example"]),
    ],
)
def test_entries(no_proxy, exempt, proxied):
    assert [host for host in exempt + proxied if proxies.exempts_url(f"http://{host}/a", no_proxy)] == exempt


def test_a_host_in_a_range_is_spelled_out_once_for_libraries(monkeypatch):
    monkeypatch.setenv("no_proxy", "10.0.0.0/8,11.0.0.0/8:81")
    for url in ("http://10.1.1.1:9000", "http://10.1.1.1", "http://11.1.1.1:81", "http://12.1.1.1", None):
        proxies.spell_out(url)
    assert os.environ["no_proxy"] == "10.0.0.0/8,11.0.0.0/8:81,10.1.1.1"
    assert urllib.request.proxy_bypass("10.1.1.1")
