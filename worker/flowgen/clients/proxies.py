"""Which hosts NO_PROXY exempts. The standard library knows names only, and clusters list ranges of addresses."""

import contextlib
import functools
import ipaddress
import os
import re
import urllib.request
from typing import NamedTuple
from urllib.parse import urlsplit

_WITH_PORT = re.compile(r"(\[.+\](?:/\d+)?|[^:]+|.+/\d+):(\d{1,5})", re.ASCII)


class _Entry(NamedTuple):
    hosts: str | ipaddress.IPv4Network | ipaddress.IPv6Network
    port: int | None


@functools.lru_cache(maxsize=1024)
def is_exempt(host: str, port: int | None, no_proxy: str) -> bool:
    """A range holds only hosts that are written as addresses: no name is resolved."""
    name, address = host.lower().rstrip("."), None
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(name)
    for hosts, only_port in _entries(no_proxy):
        if only_port not in (None, port):
            continue
        if isinstance(hosts, str):
            if hosts in ("*", name) or name.endswith(f".{hosts}"):
                return True
        elif address is not None and address in hosts:
            return True
    return False


def exempts_url(url: str, no_proxy: str | None = None) -> bool:
    """By the environment, unless a list is given."""
    try:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return False
    return is_exempt(parts.hostname or "", port, _from_environment() if no_proxy is None else no_proxy)


def spell_out(url: str | None) -> None:
    """For a library that reads NO_PROXY itself: adds the URL's host by name, if a range or a wildcard exempts it."""
    no_proxy = _from_environment()
    if not (url and no_proxy) or no_proxy == "*" or not exempts_url(url, no_proxy):
        return
    host = urlsplit(url).hostname or ""
    if host and is_exempt(host, None, no_proxy) and host not in no_proxy.split(","):
        os.environ["no_proxy"] = f"{no_proxy},{host}"


def _from_environment() -> str:
    return urllib.request.getproxies_environment().get("no", "")


@functools.lru_cache(maxsize=4)
def _entries(no_proxy: str) -> list[_Entry]:
    entries = []
    for written in no_proxy.lower().replace(",", " ").split():
        hosts, port = (found[1], int(found[2])) if (found := _WITH_PORT.fullmatch(written)) else (written, None)
        try:
            entries.append(_Entry(ipaddress.ip_network(re.sub(r"[][]", "", hosts), strict=False), port))
        except ValueError:
            entries.append(_Entry(hosts.removeprefix("*.").strip("."), port))
    return entries
