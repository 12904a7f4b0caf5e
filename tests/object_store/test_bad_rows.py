import io
import json
import random

import pytest

from flowgen.events.rows import rows_of
from flowgen.tasks.object_store import formats
from flowgen.tasks.object_store.faults import Unreadable
from flowgen.tasks.object_store.format_options import FormatOptions
from tests.object_store.files import refusal, workbook, zipped
from tests.support.flows import through

SCHEMA = json.dumps({"fields": [{"name": "n", "type": "int64", "nullable": False}, {"name": "t", "type": "utf8"}]})


def sifted(content, name="a.csv", schema=SCHEMA, **options):
    content, bad = content.encode() if isinstance(content, str) else content, []
    read = formats.read(
        lambda: io.BytesIO(content), name, FormatOptions(**options), schema, lambda *row: bad.append(row)
    )
    return [row["n"] for payload in read for row in rows_of(payload)], sorted(bad, key=lambda row: row[1])


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_each_bad_row_has_its_true_line_and_every_good_row_goes_on(ending):
    chance, text, good, bad, line = random.Random(1), ["n,t"], [], [], 2
    for n in range(40_000):
        row = chance.choice([f"{n},{'x' * 60}", f'{n},"two{ending}lines"', ""])
        if n > 100 and chance.random() < 0.002:
            row = chance.choice([f"{n},a,b", f"{n}", f"x{n},a", f'{n},"a"b', f'x,"a{ending}b"', ",a"])
            bad.append((line, row))
        elif row:
            good.append(n)
        text.append(row)
        line += 1 + row.count("\n")
    numbers, found = sifted(ending.join(text))
    assert numbers == good
    assert [(line, row) for _, line, row, _ in found] == bad


def test_a_stray_quote_costs_only_its_own_row():
    numbers, bad = sifted('n,t\n1,a\n2,"b\n3,c\n4,"d"\n', delimiter=",")
    assert (numbers, [row[1:3] for row in bad]) == ([1, 3, 4], [(3, '2,"b')])


def test_a_file_that_is_read_twice_tells_of_a_row_once():
    numbers, bad = sifted("n,t\n1,a\n2,b\n3,b,c\n4,d\n", schema=None, infer_types_from="whole_file")
    assert (numbers, [row[1] for row in bad]) == ([1, 2, 4], [4])


def test_json_lines_sheets_and_archives_have_bad_rows_too():
    numbers, bad = sifted(zipped({"in.jsonl": '{"n": 1}\n\n{"n":\n{"n": "x"}\n{"n": 5}'}), "a.zip")
    assert numbers == [1, 5]
    assert [row[:3] for row in bad] == [("in.jsonl in a.zip", 3, '{"n":'), ("in.jsonl in a.zip", 4, '{"n": "x"}')]
    numbers, bad = sifted(workbook([["n", "t"], [1, "a"], ["x", "b"], [3, "c"]]), "a.xlsx")
    assert (numbers, [row[1:3] for row in bad]) == ([1, 3], [(3, "x\tb")])


@pytest.mark.parametrize("content", ["t\na\nb\n", "n,t,more\n1,a,b\n", 'n,t\n1,"cut'])
def test_a_fault_of_the_whole_file_is_no_bad_row(content):
    with pytest.raises(Unreadable):
        sifted(content)


@pytest.mark.parametrize(
    ("name", "head", "row", "line"), [("a.csv", "n,t\n", "{},a\n", 20_002), ("a.jsonl", "", '{{"n": {}}}\n', 20_001)]
)
def test_an_error_far_into_a_file_names_its_line(name, head, row, line):
    content = head + "".join(row.format(n) for n in [*range(20_000), '"x"', 1])
    message = refusal(content, name, schema=SCHEMA)
    assert f"line {line}: column 'n'" in message and "row 1:" not in message


async def test_a_read_saves_its_bad_rows_once_however_often_it_runs(folder_in):
    folder = folder_in("file")
    folder.put("a.csv", "n,t\n1,a\nx,b\n3,c\n")
    async with through(folder.task("read", "a.csv", schema=SCHEMA, bad_rows={"write_to": f"{folder.url}/bad"})) as send:
        for _ in range(2):
            assert [row["n"] for event in await send() for row in event.data] == [1, 3]
    (saved,) = (json.loads(content) for name, content in folder.files().items() if name.startswith("bad/"))
    assert "column 'n'" in saved.pop("error")
    assert saved == {"file": f"{folder.url}/a.csv", "line": 3, "text": "x,b"}


@pytest.mark.parametrize("path", ["*.csv", "b.csv", "missing/b.csv"])
async def test_the_failure_handler_of_a_read_is_told_the_file(folder_in, path):
    folder = folder_in("file")
    folder.put("b.csv", "n,t\n1,a\n2,b\n3,b,c\n")
    handler = {"script": {"handles_failed": True, "code": "#{file: event.meta.file}"}}
    async with through(folder.task("read", path), handler) as send:
        (event,) = await send()
    assert event.data == {"file": f"{folder.location.key}/{path.replace('*', 'b')}"}
