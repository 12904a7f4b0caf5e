"""CSV and JSON as people save them, and whether the advice in each refusal works."""

import gzip
import io
import re

import pyarrow
import pyarrow.parquet
import pytest

from flowgen.events.payloads import Json
from flowgen.tasks.object_store import formats
from flowgen.tasks.object_store.format_options import FormatOptions
from tests.object_store.files import advice_in, read, refusal, workbook, zipped, zstd

TEXT = "item,qty\nTée,20\nJam,40\n"
ROWS = [{"item": "Tée", "qty": 20}, {"item": "Jam", "qty": 40}]
JSON = '[{"item": "Tée", "qty": 20},\n{"item": "Jam", "qty": 40}]'
LINES = '{"item": "Tée", "qty": 20}\r\n{"item": "Jam", "qty": 40}\r\n'
SCHEMA = '{"fields": [{"name": "item", "type": "string"}, {"name": "qty", "type": "int64"}]}'
UNNAMED = [{"column_1": "Tée", "column_2": 20}, {"column_1": "Jam", "column_2": 40}]
SHEET = [["item", "qty"], ["Tée", 20], ["Jam", 40]]


def table(names, *rows):
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def parquet():
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(("text", "name"), [(TEXT, "a.csv"), (JSON, "a.json"), (LINES, "a.jsonl")])
def test_a_byte_order_mark_names_the_encoding(text, name, encoding):
    content = ("\ufeff" + text).encode(encoding)
    assert read(content, name) == read(content, name, encoding="windows-1252") == ROWS
    assert read(gzip.compress(content), f"{name}.gz") == ROWS


@pytest.mark.parametrize(
    ("content", "encoding"),
    [(b"a\nx\x81\n", "windows-1252"), ("a\nx\n".encode("utf-16") + b"\x00\xd8x\x00", "utf-8"), (b"a\n\xff\n", "gbk")],
)
def test_bytes_that_are_no_text_are_never_replaced(content, encoding):
    assert re.search("is not .* text", refusal(content, encoding=encoding))


@pytest.mark.parametrize(
    "text",
    [
        "Orders in May\n" + TEXT,
        "Orders in May\r\n\r\n" + TEXT,
        "Orders in May,\n,\n" + TEXT,
        '"Orders, May"\nPrinted 2024-06-01\n' + TEXT,
        "Orders in May\n" + TEXT.replace(",", ";"),
        "item,qty\nTée,20,\nJam,40,\n",
        "item,qty,\nTée,20\nJam,40\n",
        "item,qty,\nTée,20,\nJam,40,\n",
        "Orders in May\nitem,qty\nTée,20,\nJam,40,\n",
        TEXT.replace("\n", "\r"),
        '"",""\n' + TEXT,
        TEXT + "\x1a",
    ],
)
def test_a_title_and_delimiters_that_end_lines_are_passed_over(text):
    assert read(text) == read(text, schema=SCHEMA) == ROWS


def test_quotes_inside_a_bare_cell_are_text():
    assert read('size,note\n12",a "b" c\n') == [{"size": '12"', "note": 'a "b" c'}]
    assert read("a,b\n'x,''y''',2\n", quote="'") == [{"a": "x,'y'", "b": 2}]


def test_words_for_null():
    assert read("NA,b\nNA,1\n2,-\n", null_values=["NA", "-"]) == table("NA b", (None, 1), (2, None))


STRAY = 'n\tdisc\tqty\n1\t"Live\t5\n2\tSolo\t6\n3\tSingle 7"\t7\n'
STRAY_ROWS = table("n disc qty", (1, '"Live', 5), (2, "Solo", 6), (3, 'Single 7"', 7))
# The file, its name, the options, which of the error's settings are followed, and the rows that they must give.
ADVICE = {
    "backslashes": ('a,b\n"x \\"y\\"",C:\\new\n', "a.csv", {}, [0], table("a b", ('x "y"', "C:\\new"))),
    "a backslash before a comma": ('a,b\n1,2\n3,"5\\", x"\n', "a.csv", {}, [0], table("a b", (1, "2"), (3, '5", x'))),
    "text after a quote": ('a\tb\n"Top" ten\t1\n', "a.tsv", {}, [0], table("a b", ('"Top" ten', 1))),
    "an open quote": ('a,b\n1,"x\n2,y\n', "a.csv", {}, [0], table("a b", (1, '"x'), (2, "y"))),
    "stray quotes": (STRAY, "a.tsv", {}, [0], STRAY_ROWS),
    "one cell after all": (STRAY, "a.tsv", {}, [1], table("n disc qty", (1, "Live\t5\n2\tSolo\t6\n3\tSingle 7", 7))),
    "a short row": (TEXT + "Oil\n", "a.csv", {}, [0], [*ROWS, {"item": "Oil", "qty": None}]),
    "one spare delimiter": ("item,qty\nTée,20\nJam,40,\n", "a.csv", {}, [0], ROWS),
    "a title of two cells": (
        "Orders, May\na,b,c\n1,2,3\n4,5,6\n",
        "a.csv",
        {},
        [0],
        table("a b c", (1, 2, 3), (4, 5, 6)),
    ),
    "a title and no header": ("Orders\nTée,20\nJam,40\n", "a.csv", {}, [0, 1], UNNAMED),
    "a title, with has_header off": ("Orders\nTée,20\nJam,40\n", "a.csv", {"has_header": False}, [0], UNNAMED),
    "years as names": ("Sales\nitem,2024\nJam,4\n", "a.csv", {"delimiter": ","}, [0], table("item 2024", ("Jam", 4))),
    "one column": ("name\nLee, Ann\nRoy, Bo\n", "a.csv", {}, [1], table("name", ("Lee, Ann",), ("Roy, Bo",))),
    "a header with a gap": ("item,\nTée,20\n", "a.csv", {}, [2], table("item column_2", ("Tée", 20))),
    "a gap above text": (
        "item,\nTea,hot\nJam,red\n",
        "a.csv",
        {},
        [1],
        table("item column_2", ("Tea", "hot"), ("Jam", "red")),
    ),
    "one column of lists": ("tags\na,b\nc,d\n", "a.csv", {}, [1], table("tags", ("a,b",), ("c,d",))),
    "a word above text": ("Staff\nname,town\nAnn,Ely\n", "a.csv", {}, [0], table("name town", ("Ann", "Ely"))),
    "two header rows": (
        "Shop\tMay\t\nitem\tin\tout\nJam\t1\t2\n",
        "a.tsv",
        {},
        [0],
        table("item in out", ("Jam", 1, 2)),
    ),
    "two header rows in a sheet": (
        workbook([["Shop", "May", None, "June"], ["item", "in", "out", "left"], ["Jam", 1, 2, 3]]),
        "a.xlsx",
        {},
        [0],
        table("item in out left", ("Jam", 1, 2, 3)),
    ),
    "two header rows under a title": (
        "Stock\nShop,May,,Sum\na,b,c,d\nx,1,2,3\n",
        "a.csv",
        {},
        [0],
        table("a b c d", ("x", 1, 2, 3)),
    ),
    "a group of text columns": ("Who\t\tSum\na\tb\tc\nx\ty\t3\n", "a.tsv", {}, [0], table("a b c", ("x", "y", 3))),
    "a short first row": (
        "a,b\nc,d,e\nf,g,h\n",
        "a.csv",
        {"has_header": False},
        [1, 2],
        table("column_1 column_2 column_3", ("a", "b", None), "cde", "fgh"),
    ),
    "no header for the schema": ("Tée,20\nJam,40\n", "a.csv", {"schema": SCHEMA}, [0], ROWS),
    "utf-16-le": (TEXT.encode("utf-16-le"), "a.csv", {}, [0], ROWS),
    "utf-16-be": (JSON.encode("utf-16-be"), "a.json", {}, [0], ROWS),
    "utf-16 with no mark": (TEXT.encode("utf-16-be"), "a.csv", {"encoding": "utf-16"}, [0], ROWS),
    "utf-32": (TEXT.encode("utf-32"), "a.csv", {}, [0], ROWS),
    "gzip": (gzip.compress(TEXT.encode()), "a.csv", {}, [0], ROWS),
    "zstd": (zstd.compress(LINES.encode()), "a.jsonl", {}, [0], ROWS),
    "zstd named gzip": (zstd.compress(JSON.encode()), "a.json.gz", {}, [0], ROWS),
    "zip": (zipped({"b.csv": TEXT}), "a.csv", {}, [0], ROWS),
    "zip named xlsx": (zipped({"b.csv": TEXT}), "a.xlsx", {}, [0, 1], ROWS),
    "unpacked on its way": (TEXT, "a.csv.gz", {}, [0], ROWS),
    "no archive": (TEXT, "a.csv.zip", {}, [0], ROWS),
    "a workbook named csv": (workbook(SHEET), "a.csv", {}, [1], ROWS),
    "a workbook named zip": (workbook(SHEET), "a.zip", {}, [0, 1], ROWS),
    "text named xls": (TEXT, "a.xls", {}, [0], ROWS),
    "text named xlsx": (TEXT, "a.xlsx", {}, [0], ROWS),
    "parquet": (parquet(), "a.csv", {}, [0], ROWS),
    "avro": (formats.plan_write(Json(ROWS), FormatOptions(format="avro"), None).content, "a.json", {}, [0], ROWS),
    "lines named json": (LINES, "a.json", {}, [0], ROWS),
    "json named lines": (JSON, "a.jsonl", {}, [0], ROWS),
}


@pytest.mark.parametrize("case", ADVICE)
def test_following_the_advice_gives_every_row(case):
    content, name, options, chosen, rows = ADVICE[case]
    advice = advice_in(refusal(content, name, **options))
    for index in chosen:
        options = options | advice[index]
    assert read(content, name, **options) == rows


@pytest.mark.parametrize(
    ("content", "name", "given", "followed", "rows"),
    [
        (TEXT.encode("cp1252"), "a.csv", {}, {"encoding": "windows-1252"}, ROWS),
        (TEXT, "a.csv", {"encoding": "ascii"}, {"encoding": "utf-8"}, ROWS),
        (TEXT, "a.txt", {}, {"format": "csv"}, ROWS),
        ("a,b;c\n1,2;3\n", "a.csv", {}, {"delimiter": ";"}, [{"a,b": 1.2, "c": 3}]),
        ("a,b:c\n1,2,3:4\n5,6:7\n", "a.csv", {}, {"delimiter": ":"}, table("a,b c", ("1,2,3", 4), ("5,6", 7))),
        ("a;b\n1,234;x\n", "a.csv", {}, {"decimal_mark": ","}, [{"a": 1.234, "b": "x"}]),
        ("a;b\n1,234;x\n", "a.csv", {}, {"decimal_mark": "."}, [{"a": "1,234", "b": "x"}]),
        ("From,May\n" + TEXT, "a.csv", {"schema": SCHEMA}, {"skip_rows": 1}, ROWS),
        (JSON, "a.json", {"max_unpacked_bytes": 9}, {"max_unpacked_bytes": "1KiB"}, ROWS),
    ],
)
def test_setting_the_named_option_gives_every_row(content, name, given, followed, rows):
    assert f"`{next(iter(followed))}`" in refusal(content, name, **given)
    assert read(content, name, **given | followed) == rows


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("bad", "options"),
    [("x", {}), ("x,1,2", {}), ('"x"y,1', {}), ('"x,1', {}), ("x,many", {"schema": SCHEMA})],
)
def test_an_error_names_the_line_of_the_file(bad, options, ending):
    above = "Orders\n\nitem,qty\n" + f'"two\n{"l" * 900}",1\n\n,\n' * 1600
    message = refusal(f"{above}{bad}\nlast,1\n".replace("\n", ending), **options)
    assert f"line {above.count(chr(10)) + 1}:" in message


def test_a_late_value_of_another_type_names_its_line():
    assert "line 2203:" in refusal("n,padding\n\n" + f"1,{'x' * 5000}\n" * 2200 + "oops,x\n")


def test_escapes_survive_the_ends_of_blocks():
    cells = [f'{n} \\"\n{"x" * (n % 997)}\\' for n in range(4000)]
    text = "n,cell\n" + "".join('1,"{}"\n'.format(re.sub(r'["\\]', r"\\\g<0>", cell)) for cell in cells)
    assert [row["cell"] for row in read(text, escape="backslash")] == cells


def test_a_first_line_that_opens_no_document_gets_no_advice_to_read_one():
    assert not advice_in(refusal("// orders\n" + LINES, "a.jsonl"))


def test_a_title_of_several_words_is_passed_over_above_text():
    assert read("Our staff\nname,town\nAnn,Ely\n") == table("name town", ("Ann", "Ely"))


def test_a_tab_may_follow_a_closing_quote():
    assert read('a,b\n"x"\t,2\n') == [{"a": "x\t", "b": 2}]


@pytest.mark.parametrize(("label", "codec", "text"), [("x-sjis", "cp932", "①"), ("windows-874", "cp874", "ก")])
def test_encoding_takes_the_labels_of_the_web(label, codec, text):
    assert read(f"a\n{text}\n".encode(codec), encoding=label) == [{"a": text}]


def test_an_encoding_that_windows_extends_is_named():
    assert "such as cp932" in refusal("a\n①\n".encode("cp932"), encoding="shift_jis")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("encoding", "bad"), [("utf-8", b"\xe9x"), ("utf-16", b"\x00\xd8x\x00"), ("utf-8", b"\xc3")])
def test_a_byte_that_is_no_text_names_its_line(encoding, bad, ending):
    content = (f'"é"{ending}' * 5000).encode(encoding) + bad
    for name, file in {"a.csv": content, "a.json": content, "a.jsonl.gz": gzip.compress(content)}.items():
        assert "line 5001:" in refusal(file, name)
    assert "line 5001:" in refusal(zipped({"a.csv": content}), "a.zip")
