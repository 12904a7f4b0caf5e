"""gzip, zstd and zip around a file, and files that are cut short."""

import gzip
import io
import random
import re
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from flowgen.errors import PermanentError
from flowgen.events.payloads import Bytes, Json
from flowgen.tasks.object_store import formats
from flowgen.tasks.object_store.format_options import COMPRESSIONS, FormatOptions
from tests.object_store.files import payloads, read, refusal, workbook, zipped, zstd

PACKERS = {"gz": gzip.compress, "zst": zstd.compress}


def written(rows, file_format, compression="none"):
    payload = Bytes(repr(rows).encode()) if file_format == "bytes" else Json(rows)
    return formats.plan_write(payload, FormatOptions(format=file_format, compression=compression), None)


@pytest.mark.parametrize("extension", PACKERS)
def test_every_member_of_a_joined_file_is_read(extension):
    first, *others = (PACKERS[extension](part) for part in (b"n\n1\n2", b"", b"3\n4\n"))
    content = first + b"".join(others)
    assert read(content, f"a.csv.{extension}") == [{"n": 1}, {"n": 23}, {"n": 4}]
    for end in {*range(len(content))} - {len(first), len(first) + len(others[0])}:
        assert "cut short" in refusal(content[:end], f"a.csv.{extension}")
    assert "damaged" in refusal(content + b"5\n6\n7\n8\n9\n", f"a.csv.{extension}")


def test_an_archive_gives_its_files_in_order_of_name_without_what_desktops_add():
    content = zipped(
        {
            "May/": "",
            "May/e.xlsx": workbook([["n"], [5]]),
            "May/a.CSV": "n\n1\n",
            "May/b/ü.jsonl": '{"n": 2}',
            "May/c.csv.gz": gzip.compress(b"n\n3\n"),
            "May/d.parquet": written([{"n": 4}], "parquet").content,
            "May/f.avro": written([{"n": 6}], "avro").content,
            **dict.fromkeys(("__MACOSX/May/._a.CSV", "May/.DS_Store", "May\\Thumbs.db", "May/~$e.xlsx"), b"\0\5"),
        }
    )
    assert read(content, "A.ZIP") == read(content, "a.zip", infer_types_from="whole_file")
    assert read(content, "a.zip") == [{"n": n} for n in range(1, 7)]
    assert read(content, "a.zip", members="may/b/*") == read(content, "a.zip", members="ü.jsonl") == [{"n": 2}]
    assert [part.content for part in payloads(content, "a.zip", format="bytes")] == [content]
    assert read(zipped({"-": "n\n1\n"}), "a.csv.zip") == [{"n": 1}]
    assert read(zipped({}), "a.zip") == []


@pytest.mark.parametrize(
    ("other", "options"),
    [("README.txt", {}), ("README.txt", {"format": "csv"}), ("old.zip", {}), ("b.txt", {"members": "c.csv"})],
)
def test_an_archive_with_other_files_asks_which_to_read_before_it_emits(other, options):
    content = zipped({"A.csv": "n\n1\n", other: "Hello\nthere"})
    with pytest.raises(PermanentError, match="`members`") as error:
        next(payloads(content, "a.zip", **options))
    assert other in str(error.value)
    assert read(content, "a.zip", **options | {"members": "*.csv"}) == [{"n": 1}]


def test_an_error_names_the_file_in_the_archive():
    assert "b.csv in a.zip: line 3:" in refusal(zipped({"a.csv": "n\n1\n", "b.csv": "n,m\n1,2\n3\n"}), "a.zip")
    assert "Set `format`" in refusal(content := zipped({"b.txt": "n\n1\n"}), "a.zip")
    assert read(content, "a.zip", format="csv") == [{"n": 1}]
    assert "damaged" in refusal(zipped({"a.csv": "n\n1\n"}, zipfile.ZIP_STORED).replace(b"n\n1", b"n\n2"), "a.zip")


def test_an_archive_that_cannot_be_opened_says_why():
    content = bytearray(zipped({"b.csv": "n\n1\n"}))
    content[content.index(b"PK\1\2") + 8] |= 1
    assert "b.csv in it is encrypted" in refusal(bytes(content), "a.zip")
    assert "with Deflate" in refusal(zipped({"b.csv": "n\n1\n"}, zipfile.ZIP_LZMA), "a.zip")


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.zst", "a.zip", "a.xlsx"])
def test_the_unpacked_size_has_a_limit_that_can_be_raised(name):
    text = b"n\n" + b"1\n" * 1000
    packers = PACKERS | {
        "zip": lambda text: zipped({"b.csv": text}),
        "xlsx": lambda _: workbook([["n"], *[[1]] * 1000]),
    }
    content = packers[name.rpartition(".")[2]](text)
    with pytest.raises(PermanentError, match=r"over 1 KiB\. Raise `max_unpacked_bytes`"):
        next(payloads(content, name, max_unpacked_bytes="1KiB"))
    assert read(content, name, max_unpacked_bytes="1MiB") == read(content, name, max_unpacked_bytes="unlimited")
    assert len(read(content, name)) == 1000


def test_a_size_that_an_archive_states_is_refused_unread():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("b.csv", "n\n1\n")
        archive.getinfo("b.csv").file_size = 65 * 2**30
    assert "over 64 GiB" in refusal(file.getvalue(), "a.zip")


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl.zst", "a.zip"])
def test_a_large_file_is_never_held_whole(name):
    text = (b'"%b"\n' % (b"x" * 2**16)) * 512
    content = zipped({"b.jsonl": text}) if name == "a.zip" else PACKERS[name.rpartition(".")[2]](text)
    tracemalloc.start()
    try:
        assert sum(1 for _ in payloads(content, name, batch_size=4)) == 128
        assert tracemalloc.get_traced_memory()[1] < len(text) / 8
    finally:
        tracemalloc.stop()


def formats_that_cannot_show_a_cut():
    manual = (Path(__file__).parents[2] / "docs/data/file-formats.md").read_text()
    return set(re.findall(r"^\| `(\w+)` \|", manual.partition("### Files that are cut short")[2].split("\n#")[0], re.M))


@pytest.mark.parametrize(
    ("file_format", "compression"),
    [
        *((name, compression) for name, allowed in COMPRESSIONS.items() for compression in (*allowed, "zip")),
        *(("xlsx", compression) for compression in ("none", "gzip", "zip")),
        ("avro", "gz"),
        ("avro", "zst"),
    ],
)
def test_a_file_cut_at_any_byte_fails_unless_the_manual_lists_its_format(file_format, compression):
    draw = random.Random(f"{file_format} {compression}")
    rows = [{"n": draw.randrange(10**6), "text": "".join(draw.choices('aé名,"\n', k=6))} for _ in range(5)]
    if file_format == "xlsx":
        name, content = "a.xlsx", workbook([list(rows[0]), *(list(row.values()) for row in rows)])
        compression = compression.replace("gzip", "gz")
    else:
        file = written(rows, file_format, compression if compression in COMPRESSIONS[file_format] else "none")
        name, content = f"a.{file.extension}", file.content
    if compression == "zip":
        name, content = "a.zip", zipped({name: content}, draw.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
    elif compression in PACKERS:
        name, content = f"{name}.{compression}", PACKERS[compression](content)
    assert list(payloads(content, name))
    unnoticed = []
    for end in range(len(content)):
        try:
            list(payloads(content[:end], name))
            unnoticed.append(end)
        except PermanentError:
            pass
    is_wrapped = name.endswith((".gz", ".zst", ".zip"))
    assert bool(unnoticed) == (file_format in formats_that_cannot_show_a_cut() and not is_wrapped)
    if unnoticed and file_format == "json":
        assert unnoticed == [0]
    if file_format == "avro":
        assert all(content[:end].endswith(content[-16:]) for end in unnoticed)


def test_an_avro_header_that_claims_a_terabyte_is_called_damaged():
    assert "header gives a length" in refusal(b"Obj\x01\x02" + b"\x80" * 5 + b"\x40xx", "a.avro")
