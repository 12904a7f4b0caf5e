"""Says what a file is when it is not what its name or the options claim."""

import re

from flowgen.errors import PermanentError

LENGTH = 16
_UNPACK = "which is not supported. Use gzip, zstd or zip"
_KINDS = {
    "gzip": (rb"\x1f\x8b", "compressed with gzip. Set `compression: gzip`"),
    # The second is a frame that readers skip, which pzstd starts with.
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", "compressed with zstd. Set `compression: zstd`"),
    "zip": (
        rb"PK(\x03\x04|\x05\x06|\x07\x08)",
        "a zip archive or a workbook. Set `compression: zip` for an archive, or `format: xlsx` for a workbook",
    ),
    "xls": (
        rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
        "an .xls workbook, or a workbook with a password. Save it as .xlsx with no password",
    ),
    "parquet": (rb"PAR1\x15", "a Parquet file. Set `format: parquet`"),
    "avro": (rb"Obj\x01", "an Avro file. Set `format: avro`"),
    "bzip2": (rb"BZh\d1AY&SY", f"compressed with bzip2, {_UNPACK}"),
    "xz": (rb"\xfd7zXZ\x00", f"compressed with xz, {_UNPACK}"),
    "7z": (rb"7z\xbc\xaf\x27\x1c", f"a 7z archive, {_UNPACK}"),
}


def kind_of(head: bytes) -> str | None:
    return next((kind for kind, (pattern, _) in _KINDS.items() if re.match(pattern, head)), None)


def refuse_other_than(expected: str | None, head: bytes) -> None:
    if (kind := kind_of(head)) and kind != expected:
        raise PermanentError(f"it is {_KINDS[kind][1]}")
