"""The fields that say how a file's bytes become events, and how events become a file."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from flowgen.settings import ByteBudget, Settings, TextOrResource, option

Format = Literal["auto", "parquet", "csv", "avro", "json", "jsonl", "bytes", "xlsx"]
Compression = Literal["none", "snappy", "gzip", "zstd", "lz4", "brotli", "zip", "bzip2", "xz"]

# What each format can be compressed with.
COMPRESSIONS = {
    "parquet": ("none", "snappy", "gzip", "zstd", "lz4", "brotli"),
    "avro": ("none", "snappy", "gzip", "zstd", "bzip2", "xz"),
    "csv": ("none", "gzip", "zstd"),
    "json": ("none", "gzip", "zstd"),
    "jsonl": ("none", "gzip", "zstd"),
    "bytes": ("none", "gzip", "zstd"),
}

XLSX_IS_ONLY_READ = "workbooks are only read; write `format: csv`, which spreadsheet programs open"
READ_OPTIONS = ("max_unpacked_bytes", "members", "sheet", "quote", "escape", "ragged_rows", "null_values")


def _one_character(text: str) -> str:
    text = "\t" if text in ("\\t", "tab") else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n\0':
        raise ValueError('must be one ASCII character other than a quote or a line break, such as ";" or "\\t"')
    return text


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        import webencodings

        # Python's names come first, since the web reads some of them, such as latin-1, as another encoding.
        web = webencodings.lookup(name)
        if web is None or web.name in ("replacement", "x-user-defined"):
            raise ValueError("must name a text encoding, such as utf-8, utf-16 or windows-1252") from None
        return str(web.codec_info.name)
    return name


class FormatOptions(Settings):
    format: Format = option("auto", "The file format. `auto` follows the extension on read, and the data on write.")
    compression: Compression | None = option(
        None, "How a written file is compressed. On read, `gzip`, `zstd`, `zip` or `none` overrides the extension."
    )
    max_unpacked_bytes: ByteBudget = option(
        None, "The most that a file may unpack to. Unset, 64GiB; 4GiB for a workbook; 128MiB for a file read whole."
    )
    members: str | None = option(None, "Which files of a zip archive are read, such as `*.csv`. Unset, all of them.")
    sheet: str | int | None = option(None, "The sheet to read, by name or counted from 1. Unset, the only one in use.")
    batch_size: int = option(
        10_000, "Rows in each event read from CSV, a sheet, Parquet or JSON Lines.", ge=1, le=10_000_000
    )
    has_header: bool = option(True, "Whether a CSV file or a sheet starts with the names of its columns.")
    delimiter: Annotated[str, AfterValidator(_one_character)] | None = option(
        None, "What separates CSV fields. Unset, it is found in the file on read, and is a comma on write."
    )
    quote: Literal['"', "'", "none"] | None = option(None, "What quotes the cells of a CSV file that is read.")
    escape: Literal["backslash"] | None = option(None, "Set for a CSV file that has a backslash before inner quotes.")
    ragged_rows: bool = option(False, "Read a short CSV row with nulls at its end, and ignore spare delimiters there.")
    null_values: list[str] = option([], "Cells of a CSV file or a sheet that are read as null, such as `N/A`.")
    encoding: Annotated[str, AfterValidator(_text_encoding)] = option(
        "utf-8", "The encoding of a text file that is read and has no byte-order mark, such as windows-1252."
    )
    skip_rows: int | None = option(None, "Lines to skip at the top of a CSV file or a sheet.", ge=0, le=1_000_000)
    decimal_mark: Literal[".", ","] | None = option(None, "The decimal mark of the numbers in a CSV file that is read.")
    infer_types_from: Literal["start", "whole_file"] = option(
        "start", "What a CSV file's column types are taken from. `start` is 8 MiB; `whole_file` reads the file twice."
    )
    # BaseModel has a method named `schema`.
    row_schema: TextOrResource | None = option(
        None, "The types of the columns, as an Arrow or Avro schema in JSON.", alias="schema"
    )

    def compression_problem(self, file_format: str) -> str | None:
        """Why `compression` does not suit a file that is written in this format, if it does not."""
        if self.compression == "zip":
            return "zip archives are only read; write with `compression: gzip` or `zstd`"
        allowed = COMPRESSIONS.get(file_format)
        if allowed is None or self.compression is None or self.compression in allowed:
            return None
        return f"{file_format} cannot be compressed with {self.compression}; `compression` takes {', '.join(allowed)}"
