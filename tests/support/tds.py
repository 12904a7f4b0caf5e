"""The server's side of TDS 7.4, SQL Server's wire protocol: packets, TLS inside them, and the tokens of an answer."""

import contextlib
import datetime
import re
import ssl
import struct
import uuid
from decimal import Context, Decimal

BATCH, ANSWER, ATTENTION, LOGIN, PRELOGIN = 1, 4, 6, 16, 18
LOGIN_ONLY, ENCRYPTED, NO_TLS = 0, 1, 2
MORE, FAILED, COUNTED, CANCELLED = 1, 2, 16, 32
PACKET_BODY = 4088
COLLATION = bytes.fromhex("0904d00034")  # Latin-1


class Wire:
    def __init__(self, socket):
        self.socket = socket
        self.tls = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._unsent = bytearray()

    def receive(self):
        body = bytearray()
        while True:
            kind, last, length = struct.unpack(">BBH4x", self._read(8))
            body += self._read(length - 8)
            if last & 1:
                return kind, bytes(body)

    def send(self, data, last=False, kind=ANSWER):
        self._unsent += data
        while len(self._unsent) > PACKET_BODY:
            self._packet(kind, False)
        if last:
            self._packet(kind, True)

    def start_tls(self, context):
        """The handshake travels inside packets. After it, packets travel inside TLS."""
        tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        while tls.version() is None:
            self._incoming.write(self.receive()[1])
            with contextlib.suppress(ssl.SSLWantReadError):
                tls.do_handshake()
            if self._outgoing.pending:
                self.send(self._outgoing.read(), last=True, kind=PRELOGIN)
        self.tls = tls

    def _packet(self, kind, last):
        body = self._unsent[:PACKET_BODY]
        del self._unsent[:PACKET_BODY]
        packet = struct.pack(">BBH4x", kind, last, len(body) + 8) + body
        if self.tls:
            self.tls.write(packet)
            packet = self._outgoing.read()
        self.socket.sendall(packet)

    def _read(self, size):
        data = b""
        while len(data) < size:
            try:
                data += (self.tls.read if self.tls else self.socket.recv)(size - len(data)) or _hung_up()
            except ssl.SSLWantReadError:
                self._incoming.write(self.socket.recv(65536) or _hung_up())
        return data


def _hung_up():
    raise ConnectionResetError


def asked_encryption(prelogin):
    options = struct.iter_unpack(">BHH", prelogin[: prelogin[2] - 1])
    return next(prelogin[offset] for option, offset, _ in options if option == 1)


def prelogin_answer(encryption):
    return struct.pack(">BHHBHHB", 0, 11, 6, 1, 17, 1, 255) + bytes([16, 0, 0, 0, 0, 0, encryption])


def read_login(body):
    if struct.unpack_from("<II", body) != (len(body), 0x74000004) or struct.unpack_from("<H", body, 36)[0] < 86:
        raise ConnectionResetError

    def field(place):
        offset, length = struct.unpack_from("<HH", body, place)
        return body[offset : offset + 2 * length]

    password = bytes((byte ^ 0xA5) >> 4 | (byte ^ 0xA5) << 4 & 0xF0 for byte in field(44))
    fields = {"username": field(40), "password": password, "server": field(52), "database": field(68)}
    return {name: value.decode("utf-16-le") for name, value in fields.items()}


def read_batch(body):
    return body[struct.unpack_from("<I", body)[0] :].decode("utf-16-le")


def _text(text, length="B"):
    data = text.encode("utf-16-le")
    return struct.pack(f"<{length}", len(data) // 2) + data


def _token(kind, body):
    return struct.pack("<BH", kind, len(body)) + body


def welcome(redirect=None):
    routing = b""
    if redirect:
        place = struct.pack("<BH", 0, redirect[1]) + _text(redirect[0], "H")
        routing = _token(0xE3, struct.pack("<BH", 20, len(place)) + place + b"\0\0")
    return (
        _token(0xE3, b"\x07\x05" + COLLATION + b"\0")
        + _token(0xAD, b"\x01\x74\0\0\x04" + _text("Microsoft SQL Server") + b"\x10\0\0\0")
        + _token(0xE3, b"\x04" + _text("4096") * 2)
        + routing
        + done()
    )


def done(status=0, count=0, token=0xFD):
    return struct.pack("<BHHQ", token, status, 0, count)


def statement_done(status=COUNTED, count=0):
    return done(status | MORE, count, 0xFF)


def procedure_done(status=0):
    return b"\x79\0\0\0\0" + done(status, token=0xFE)


def error(number, message, severity=16):
    return _token(0xAA, struct.pack("<iBB", number, 1, severity) + _text(message, "H") + b"\0\0\x01\0\0\0")


def result(names, types):
    columns = (b"\0\0\0\0\x01\0" + kind.info + _text(name) for name, kind in zip(names, types, strict=True))
    return struct.pack("<BH", 0x81, len(names)) + b"".join(columns)


def row(types, cells):
    return b"\xd1" + b"".join(kind.encode(cell) for kind, cell in zip(types, cells, strict=True))


NUMBERS = {
    "bit": (0x68, "B"),
    "tinyint": (0x26, "B"),
    "smallint": (0x26, "h"),
    "int": (0x26, "i"),
    "bigint": (0x26, "q"),
    "real": (0x6D, "f"),
    "float": (0x6D, "d"),
}
STRINGS = {
    "xml": (0xF1, "utf-16-le"),
    "nvarchar": (0xE7, "utf-16-le"),
    "nchar": (0xEF, "utf-16-le"),
    "varchar": (0xA7, "cp1252"),
    "char": (0xAF, "cp1252"),
    "varbinary": (0xA5, None),
    "binary": (0xAD, None),
}
CLOCKS = {"time": 0x29, "datetime2": 0x2A, "datetimeoffset": 0x2B}
TICKS_PER_DAY = 86400 * 10**7


class ColumnType:
    """A T-SQL type such as `decimal(9,2)`. Decimals, times and ids are given as text, so that no digit is lost."""

    def __init__(self, declared):
        self.declared = declared.lower()
        self.name = name = self.declared.partition("(")[0]
        sizes = [int(size) for size in re.findall(r"\d+", self.declared.partition("(")[2])]
        self.precision = self.scale = 0
        self._frame = _short
        if name in NUMBERS:
            code, layout = NUMBERS[name]
            self.info, self._bytes = bytes([code, struct.calcsize(layout)]), struct.Struct(f"<{layout}").pack
        elif name in ("decimal", "numeric"):
            self.precision, self.scale = [*(sizes or [18]), 0][:2]
            self.info = bytes([0x6A if name == "decimal" else 0x6C, 17, self.precision, self.scale])
            self._bytes = self._decimal
        elif name in ("money", "smallmoney"):
            self.precision, self.scale = 19 if name == "money" else 10, 4
            self.info, self._bytes = bytes([0x6E, 8 if name == "money" else 4]), self._money
        elif name in ("datetime", "smalldatetime"):
            self.info, self._bytes = bytes([0x6F, 8 if name == "datetime" else 4]), self._old_datetime
        elif name == "date":
            self.info, self._bytes = b"\x28", lambda text: (_ticks(text)[0] // TICKS_PER_DAY).to_bytes(3, "little")
        elif name in CLOCKS:
            self.scale = sizes[0] if sizes else 7
            self.info, self._bytes = bytes([CLOCKS[name], self.scale]), self._clock
        elif name == "uniqueidentifier":
            self.info, self._bytes = b"\x24\x10", lambda text: uuid.UUID(text).bytes_le
        else:
            code, encoding = STRINGS[name]
            longest = sizes[0] * (2 if name[0] == "n" else 1) if sizes else 0xFFFF
            self.info = b"\xf1\0" if name == "xml" else struct.pack("<BH", code, longest) + COLLATION * bool(encoding)
            self._bytes = (lambda value: str(value).encode(encoding)) if encoding else bytes
            self._frame = _long if sizes else _chunked

    def encode(self, value):
        return self._frame(None if value is None else self._bytes(value))

    def _unscaled(self, text):
        return int(Decimal(str(text)).scaleb(self.scale, Context(prec=80)))

    def _decimal(self, text):
        number = self._unscaled(text)
        return bytes([number >= 0]) + abs(number).to_bytes(16, "little")

    def _money(self, text):
        number = self._unscaled(text)
        return struct.pack("<iI", *divmod(number, 2**32)) if self.name == "money" else struct.pack("<i", number)

    def _old_datetime(self, text):
        days, ticks = divmod(_ticks(text)[0] - _ticks("1900-01-01")[0], TICKS_PER_DAY)
        if self.name == "datetime":
            return struct.pack("<iI", days, round(ticks * 300 / 10**7))
        return struct.pack("<HH", days, ticks // (60 * 10**7))

    def _clock(self, text):
        total, offset = _ticks(f"0001-01-01T{text}" if self.name == "time" else text)
        days, ticks = divmod(total, TICKS_PER_DAY)
        time = (ticks // 10 ** (7 - self.scale)).to_bytes(3 + (self.scale > 2) + (self.scale > 4), "little")
        date = days.to_bytes(3, "little")
        return {"time": time, "datetime2": time + date}.get(self.name) or time + date + struct.pack("<h", offset)


def _ticks(text):
    """Tenths of a microsecond since the year 1 in UTC, and the offset in minutes."""
    moment = datetime.datetime.fromisoformat(text)
    offset = moment.utcoffset() or datetime.timedelta()
    seconds = (moment.replace(tzinfo=None) - datetime.datetime.min - offset) // datetime.timedelta(seconds=1)
    fraction = "".join(re.findall(r"\.(\d+)", text)).ljust(7, "0")
    return seconds * 10**7 + int(fraction), offset // datetime.timedelta(minutes=1)


def _short(data):
    return b"\0" if data is None else bytes([len(data)]) + data


def _long(data):
    return b"\xff\xff" if data is None else struct.pack("<H", len(data)) + data


def _chunked(data):
    if data is None:
        return b"\xff" * 8
    return struct.pack("<Q", len(data)) + (struct.pack("<I", len(data)) + data) * bool(data) + b"\0\0\0\0"
