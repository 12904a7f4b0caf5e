"""What a file's name and the options say that it holds."""

from typing import NamedTuple

from flowgen.errors import PermanentError
from flowgen.tasks.object_store.format_options import FormatOptions

_FORMATS = {
    "parquet": "parquet",
    "pq": "parquet",
    "csv": "csv",
    "tsv": "csv",
    "json": "json",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "avro": "avro",
    "xlsx": "xlsx",
    "xlsm": "xlsx",
    "bin": "bytes",
}
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "zip": "zip"}


class Kind(NamedTuple):
    format: str | None
    # What is wrapped around the whole file.
    compression: str | None
    extension: str


def kind_of(name: str, options: FormatOptions) -> Kind:
    extensions = name.lower().rpartition("/")[2].split(".")[1:]
    if named := _COMPRESSIONS.get("".join(extensions[-1:])):
        extensions.pop()
    extension = "".join(extensions[-1:])
    file_format = _FORMATS.get(extension) if options.format == "auto" else options.format
    compression: str | None = options.compression
    if compression == "zip":
        pass
    elif file_format == "parquet":
        # It compresses its own parts, and orders.parquet.gzip is a common name for such a file.
        compression = "zip" if named == "zip" else None
    elif compression is None or file_format == "avro":
        # With `format: bytes`, a file is copied as it is.
        compression = None if options.format == "bytes" else named
    elif problem := options.compression_problem(
        "bytes" if file_format is None or file_format == "xlsx" else file_format
    ):
        raise PermanentError(problem)
    return Kind(file_format, None if compression == "none" else compression, extension)


def no_format(kind: Kind) -> PermanentError:
    if kind.extension in ("xls", "xlsb", "ods"):
        return PermanentError(
            f".{kind.extension} workbooks are not read. Save it as .xlsx; if it is text under that name, set "
            "`format: csv`"
        )
    return PermanentError(
        "its extension names no format. Set `format` to csv, xlsx, json, jsonl, parquet, avro or bytes"
    )
