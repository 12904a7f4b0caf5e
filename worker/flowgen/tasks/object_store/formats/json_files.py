"""JSON and JSON Lines. pyarrow's reader is not used: it turns text into dates and long numbers into floats."""

import functools
import io
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow

from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.events.payloads import Arrow, Json, Payload
from flowgen.events.rows import to_arrow
from flowgen.tasks.object_store.faults import SetAside
from flowgen.tasks.object_store.format_options import FormatOptions
from flowgen.tasks.object_store.formats.sifting import sift
from flowgen.tasks.object_store.formats.source import MAX_BATCH_BYTES, MAX_ROW_CHARACTERS, MIB, as_text, start_of, whole


def read_document(file: BinaryIO, options: FormatOptions) -> Iterator[Json]:
    advice = "save it as JSON Lines, which are read in batches"
    with as_text(io.BytesIO(whole(file, options.max_unpacked_bytes, advice)), options.encoding) as text:
        document = start_of(text.read()).rstrip().encode()
    if not document:
        return
    try:
        payload = Json.parse(document)
    except json_codec.InvalidJson as error:
        if _is_json(document.lstrip().partition(b"\n")[0]):
            raise PermanentError(f"{error}. If each line is a value of its own, set `format: jsonl`") from None
        raise
    yield payload


def read_lines(
    file: BinaryIO, options: FormatOptions, schema: pyarrow.Schema | None, set_aside: SetAside | None
) -> Iterator[Payload]:
    """Arrays of `batch_size` values, each as it was written, or tables if there is a schema."""
    values: list[bytes] = []
    lines: list[int] = []
    size = 0
    with as_text(file, options.encoding) as text:
        for number, line in enumerate(iter(functools.partial(text.readline, MAX_ROW_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_ROW_CHARACTERS:
                raise PermanentError(f"line {number} is over the limit of {MAX_ROW_CHARACTERS // MIB} MiB")
            # Any line may have a mark, since files are joined with `cat`.
            if not (value := start_of(line).strip().encode()):
                continue
            try:
                json_codec.check(value)
            except json_codec.InvalidJson as error:
                cause = str(error).replace("line 1, ", "")
                opens = number == 1 and value.startswith((b"[", b"{"))
                advice = ". If the file is one document, set `format: json`" if opens else ""
                if set_aside is None or (opens and len(value) == 1):  # such a line opens a document, and is no row
                    raise PermanentError(f"line {number}: {cause}{advice}") from None
                set_aside(number, value.decode(), cause)
                continue
            values.append(value)
            lines.append(number)
            size += len(value)
            if len(values) == options.batch_size or size > MAX_BATCH_BYTES:
                yield from _batch(values, lines, schema, set_aside)
                values, lines, size = [], [], 0
    if values:
        yield from _batch(values, lines, schema, set_aside)


def _batch(
    values: list[bytes], lines: list[int], schema: pyarrow.Schema | None, set_aside: SetAside | None
) -> Iterator[Payload]:
    def refuse(index: int, error: PermanentError) -> None:
        cause = str(error).replace(", row 1:", ":", 1).removeprefix("row 1: ")
        if set_aside is None:
            raise PermanentError(f"line {lines[index]}: {cause}") from None
        set_aside(lines[index], values[index].decode(), cause)

    if schema is None:
        yield _array(values)
    elif parts := list(sift(lambda start, end: to_arrow(_array(values[start:end]), schema), 0, len(values), refuse)):
        yield Arrow(pyarrow.concat_batches(parts) if len(parts) > 1 else parts[0])


def _array(values: list[bytes]) -> Json:
    return Json(text=b"[%b]" % b",".join(values))


def _is_json(text: bytes) -> bool:
    try:
        json_codec.check(text)
    except json_codec.InvalidJson:
        return False
    return True
