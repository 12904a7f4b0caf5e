import datetime
import io
import re
import tracemalloc
import zipfile

import openpyxl
import pytest

from flowgen.errors import PermanentError
from flowgen.events.payloads import Json
from flowgen.tasks.object_store import formats
from flowgen.tasks.object_store.format_options import FormatOptions
from tests.object_store.files import advice_in, payloads, read, refusal, workbook, zipped

HEADER = ["zip", "day", "total", "paid"]
BODY = [["00123", datetime.date(2024, 1, 2), 19.9, True], ["10115", datetime.date(9999, 12, 31), 5, None]]
CSV = "zip,day,total,paid\n00123,2024-01-02,19.9,TRUE\n10115,9999-12-31,5,\n"


def edited(content, part, pattern, replacement):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts[part], changes = re.subn(pattern, replacement, parts[part])
    assert changes
    return zipped(parts)


@pytest.mark.parametrize(
    "content",
    [
        workbook([HEADER, *BODY]),
        workbook([HEADER, *BODY], date_1904=True),
        workbook([HEADER, *BODY], constant_memory=True),
        workbook([], [[], HEADER, [], BODY[0], [" "], BODY[1]], []),
        workbook([["Orders in May"], [], HEADER, *BODY]),
        workbook([[None, *row] for row in (["Orders in May"], HEADER, *BODY)]),
        workbook([HEADER, *BODY], lambda _, sheet: (sheet.write(0, 0, "x"), sheet.hide())),
        edited(workbook([HEADER, *BODY]), "xl/worksheets/sheet1.xml", b'ref="A1:D3"', b'ref="A1"'),
    ],
    ids=["plain", "1904", "inline", "blanks", "title", "margin", "hidden", "false size"],
)
def test_a_sheet_gives_what_its_csv_gives(content):
    (sheet,), (text,) = payloads(content, "A.XLSX"), payloads(CSV)
    assert sheet.batch == text.batch


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (datetime.datetime(2024, 1, 2), "yyyy-mm-dd hh:mm", "2024-01-02T00:00:00"),
        (datetime.datetime(2024, 1, 2, 3, 4, 5), "DD.MM.YYYY", "2024-01-02T03:04:05"),
        (datetime.time(13, 30), "h:mm AM/PM", "13:30:00"),
        (datetime.timedelta(hours=26, minutes=5), "[h]:mm", "26:05:00"),
        (45293, 31, "2024-01-02"),
        (10**9, "yyyy-mm-dd", 10**9),
        (123, "00000", "00123"),
        (0.125, "0%", 0.125),
        (1234.5, '#,##0 "days"', 1234.5),
        (4006381333931, "0.00E+00", 4006381333931),
        (1.23456789012345e17, "0", 123456789012345000),
        ("9007199254740993", "@", 9007199254740993),
        (1e-7, "General", 1e-7),
        ("a\r\nb _x000D_ x005F_ 😀", "@", "a\r\nb _x000D_ x005F_ 😀"),
    ],
)
def test_a_cell_keeps_its_value(value, number_format, expected):
    def fill(book, sheet):
        sheet.write_column(0, 0, ["cell", value], book.add_format({"num_format": number_format}))

    assert read(workbook(fill), "a.xlsx") == [{"cell": expected}]


def test_formulas_give_their_saved_values_and_errors_their_text():
    def fill(book, sheet):
        sheet.write_row(0, 0, ["sum", "found", "rich"])
        sheet.write_formula("A2", "=1+2", value=3)
        sheet.write_formula("B2", "=NA()", value="#N/A")
        sheet.write_rich_string("C2", "a ", book.add_format({"bold": True}), "b")

    content = workbook(fill)
    assert read(content, "a.xlsx") == [{"sum": 3, "found": "#N/A", "rich": "a b"}]
    assert read(content, "a.xlsx", null_values=["#N/A"]) == [{"sum": 3, "found": None, "rich": "a b"}]
    empty = edited(content, "xl/worksheets/sheet1.xml", b'"A2"><f>1.2</f><v>3', b'"A2" t="str"><f>""</f><v>')
    assert read(empty, "a.xlsx")[0]["sum"] is None


def test_a_formula_with_no_value_is_not_taken_for_an_empty_cell():
    book = openpyxl.Workbook()
    book.active.append(["sum"])
    book.active.append(["=1+2"])
    book.save(file := io.BytesIO())
    assert "cell A2 of sheet 'Sheet' has a formula that was never calculated" in refusal(file.getvalue(), "a.xlsx")


def test_several_sheets_need_a_choice():
    content = edited(workbook([["n"], [1]], [["n"], [2]]), "xl/workbook.xml", b"Sheet1", b"2024")
    assert "'2024', 'Sheet2'. Set `sheet`" in refusal(content, "a.xlsx")
    assert "one of '2024', 'Sheet2'" in refusal(content, "a.xlsx", sheet="May")
    assert [read(content, "a.xlsx", sheet=sheet)[0]["n"] for sheet in (2024, 1, "sheet2", 2)] == [1, 1, 2, 2]


def test_the_options_of_csv_apply():
    content = workbook([["From", "May"], [], HEADER, *BODY])
    assert read(content, "a.xlsx", **advice_in(refusal(content, "a.xlsx"))[0]) == read(CSV)
    content = workbook([[1.5], [], ["2,5"], ["many"]])
    schema = '{"fields": [{"name": "n", "type": "float64"}]}'
    options = {"has_header": False, "decimal_mark": ",", "schema": schema}
    assert "row 4 of sheet 'Sheet1': column 'n'" in refusal(content, "a.xlsx", **options)
    assert read(content, "a.xlsx", null_values=["many"], **options) == [{"n": 1.5}, {"n": 2.5}, {"n": None}]


def test_a_late_value_beside_the_table_is_not_lost():
    content = workbook([["text"], *[["x" * 5000]] * 400, ["y", "note"]])
    advice = advice_in(refusal(content, "a.xlsx"))[0]
    assert read(content, "a.xlsx", **advice)[-1] == {"text": "y", "column_2": "note"}


def test_old_and_encrypted_workbooks_are_named():
    compound_file = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504)
    assert "Save it as .xlsx" in refusal(compound_file, "a.xls")
    for name in ("a.xlsx", "a.csv"):
        assert "an .xls workbook, or a workbook with a password" in refusal(compound_file, name)


@pytest.mark.parametrize("options", [{"format": "xlsx"}, {"format": "csv", "compression": "zip"}])
def test_workbooks_and_archives_are_not_written(options):
    with pytest.raises(PermanentError, match="only read"):
        formats.plan_write(Json([{"n": 1}]), FormatOptions(**options), None)


def test_rows_that_are_read_are_not_kept():
    from flowgen.tasks.object_store.formats.xlsx_workbook import Workbook

    rows = b"<sheetData>%b</sheetData>" % (b'<row ht="20"><c><v>1</v></c></row>' * 10_000)
    content = edited(workbook([]), "xl/worksheets/sheet1.xml", b"<sheetData/>", rows)
    book = Workbook(io.BytesIO(content), FormatOptions())
    tracemalloc.start()
    try:
        held = [tracemalloc.get_traced_memory()[0] for row in book.records("Sheet1") if row.line in (2000, 9000)]
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 400_000


SHEET_PART = "xl/worksheets/sheet1.xml"


@pytest.mark.parametrize(
    ("part", "pattern", "replacement", "times", "cause"),
    [
        (SHEET_PART, b'r="B2"', b'r="A2"', 1, "cell A2 twice"),
        (SHEET_PART, b"<v>2</v>", b"<v>-1</v>", 1, "no text number -1"),
        (SHEET_PART, b'(?=<c r="A2")', b"<c/>", 250_000, "a row is over the limit"),
        ("xl/sharedStrings.xml", b"Jam", b"x", 33 * 2**20, "a row is over the limit"),
        ("xl/styles.xml", b"(?=<fonts)", b" ", 33 * 2**20, "styles.xml is over the limit"),
    ],
)
def test_a_workbook_that_no_spreadsheet_saves_is_refused(part, pattern, replacement, times, cause):
    content = edited(workbook([["item", "qty"], ["Jam", 7]]), part, pattern, replacement * times)
    assert cause in refusal(content, "a.xlsx")


def test_one_long_text_in_every_cell_counts_against_the_row():
    assert "a row is over the limit" in refusal(workbook([["x" * 32_000] * 1100]), "a.xlsx")


def test_what_lies_around_the_rows_is_not_kept():
    content = edited(workbook([["a"], [1]]), SHEET_PART, b"(?<=</sheetData>)", b'<x y="z"/>' * 30_000)
    assert read(workbook([["a"], [1]]), "a.xlsx")  # imports the reader
    tracemalloc.start()
    try:
        assert read(content, "a.xlsx") == [{"a": 1}]
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_the_german_name_for_the_general_format_is_no_date():
    def fill(book, sheet):
        sheet.write_column(0, 0, ["n", 12], book.add_format({"num_format": "Standard"}))

    assert read(workbook(fill), "a.xlsx") == [{"n": 12}]
