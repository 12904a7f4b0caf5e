"""Asks a server where it sends this login, as Azure SQL's gateway does with clients inside Azure.

FreeTDS follows a redirect, but checks the node's certificate against the gateway's name, and never tells where it went.
So this makes the first login of TDS 7.4 itself, with the same checks, and FreeTDS is then sent straight to the node.
"""

import contextlib
import socket
import ssl
import struct
from typing import NamedTuple

from flowgen.tasks.mssql.login import HOST, Login

_LOGIN, _PRELOGIN = 0x10, 0x12
_HEADER = struct.Struct(">BBH4x")
_PACKET_BYTES = 4096
_MOST_MESSAGE_BYTES = 2**20
# A table of two options and their values: a version, and "encryption is on".
_GREETING = struct.pack(">BHHBHHB", 0, 11, 6, 1, 17, 1, 0xFF) + bytes([9, 0, 0, 0, 0, 0, 1])
_LOGIN_HEAD_BYTES = 94
_ENVIRONMENT_CHANGE, _ROUTING_BY_TCP = 0xE3, (20, 0)
_TOKENS_WITH_A_LENGTH = (_ENVIRONMENT_CHANGE, 0xAA, 0xAB, 0xAD)


class Node(NamedTuple):
    host: str
    port: int


def ask(login: Login, ca_file: str | None, timeout: float) -> Node | None:
    """None if the server names no node, or has no good certificate, in which case it has not seen the password."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
        context.maximum_version = ssl.TLSVersion.TLSv1_2  # the highest that TDS 7 can carry
        with socket.create_connection((login.host, login.port), timeout) as connection:
            wire = _Wire(connection)
            wire.send(_PRELOGIN, _GREETING)
            wire.receive()
            wire.start_tls(context, login.host)
            wire.send(_LOGIN, _login_message(login))
            return _node_in(wire.receive())
    except (OSError, ValueError, struct.error):
        return None


class _Wire:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls: ssl.SSLObject | None = None

    def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """The handshake travels inside packets. After it, packets travel inside TLS."""
        tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                tls.do_handshake()
                break
            if self._outgoing.pending:
                self.send(_PRELOGIN, self._outgoing.read())
            self._incoming.write(self._packet()[0])
        self._tls = tls

    def send(self, kind: int, body: bytes) -> None:
        packet = _HEADER.pack(kind, 1, _HEADER.size + len(body)) + body
        if self._tls:
            self._tls.write(packet)
            packet = self._outgoing.read()
        self._socket.sendall(packet)

    def receive(self) -> bytes:
        message, is_last = self._packet()
        while not is_last and len(message) < _MOST_MESSAGE_BYTES:
            body, is_last = self._packet()
            message += body
        return message

    def _packet(self) -> tuple[bytes, bool]:
        _, status, length = _HEADER.unpack(self._read(_HEADER.size))
        return self._read(length - _HEADER.size), bool(status & 1)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                data += _some(self._tls.read(size - len(data)) if self._tls else self._socket.recv(size - len(data)))
            except ssl.SSLWantReadError:
                self._incoming.write(_some(self._socket.recv(_PACKET_BYTES)))
        return data


def _some(received: bytes) -> bytes:
    if not received:
        raise ConnectionResetError
    return received


def _login_message(login: Login) -> bytes:
    """LOGIN7: a fixed head with the place and length of each text, and then the texts."""
    password = login.password.get_secret_value()
    # The client's host, user, password, application, server, extension, library, language and database.
    fields = ("", login.username, password, "flowgen", login.host, "", "", "", login.database)
    texts = [field.encode("utf-16-le") for field in fields]
    texts[2] = bytes((byte << 4 & 0xF0 | byte >> 4) ^ 0xA5 for byte in texts[2])
    places, end = b"", _LOGIN_HEAD_BYTES
    for text in texts:
        places += struct.pack("<HH", end, len(text) // 2)
        end += len(text)
    # The length, TDS 7.4, the packet size, and the flags that FreeTDS sets; the client's ids and locale stay zero.
    head = struct.pack("<III12xBB10x", end, 0x74000004, _PACKET_BYTES, 0xE0, 0x01)
    no_other_logins = struct.pack("<6xH2xH2xH6x", end, end, end)
    return head + places + no_other_logins + b"".join(texts)


def _node_in(answer: bytes) -> Node | None:
    position = 0
    while position < len(answer) and answer[position] in _TOKENS_WITH_A_LENGTH:
        token, length = struct.unpack_from("<BH", answer, position)
        body = answer[position + 3 : position + 3 + length]
        position += 3 + length
        if token == _ENVIRONMENT_CHANGE and tuple(body[0:4:3]) == _ROUTING_BY_TCP:
            port, characters = struct.unpack_from("<HH", body, 4)
            # An instance's name may follow the host's, and the port makes it needless.
            host = body[8 : 8 + 2 * characters].decode("utf-16-le").partition("\\")[0].lower()
            return Node(host, port) if HOST.fullmatch(host) else None
    return None
