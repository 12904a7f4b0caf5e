"""The cells of a workbook as text, a row at a time.

openpyxl's `load_workbook` is not used, only its parts. Even in read-only mode it keeps something of every row, trusts
the size that a sheet states, leaves `_x000D_` in text, and gives a formula that was never calculated as an empty cell.
"""

import array
import datetime
import functools
import re
from collections.abc import Generator, Iterator
from decimal import Decimal
from typing import IO, Any, BinaryIO
from xml.etree.ElementTree import Element, XMLPullParser

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles import numbers
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils.datetime import from_excel
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import WorkSheetParser
from openpyxl.worksheet.worksheet import Worksheet
from openpyxl.xml.constants import ARC_CONTENT_TYPES, ARC_STYLE, SHARED_STRINGS, SHEET_MAIN_NS

from flowgen.errors import PermanentError
from flowgen.tasks.object_store.format_options import FormatOptions
from flowgen.tasks.object_store.formats import signatures, zip_files
from flowgen.tasks.object_store.formats.headers import Record
from flowgen.tasks.object_store.formats.source import MAX_ROW_CHARACTERS, MIB

MAX_WORKBOOK_BYTES = 4 * 1024 * MIB
# The styles and the lists of sheets and parts are parsed whole.
MAX_INDEX_BYTES = 32 * MIB
# Enough for the 16,384 cells that a row can have.
_MAX_ROW_ELEMENTS = 200_000
_TAG = f"{{{SHEET_MAIN_NS}}}"
# Built-in formats of East Asian editions of Excel, which openpyxl does not list.
_ASIAN_DATES = {*range(27, 37), *range(50, 59)}


class Workbook:
    def __init__(self, file: BinaryIO, options: FormatOptions) -> None:
        reader = _opened(file, options.max_unpacked_bytes or MAX_WORKBOOK_BYTES)
        self._archive = reader.archive
        sheets = [(sheet, link) for sheet, link in reader.parser.find_sheets() if link.Type.endswith("/worksheet")]
        if not sheets:
            raise PermanentError("it is a Strict Open XML workbook, or has no sheet. Save it as a plain .xlsx")
        self._parts = {sheet.name: link.target for sheet, link in sheets}
        self.sheets: list[str] = list(self._parts)
        self.visible_sheets: list[str] = [sheet.name for sheet, _ in sheets if sheet.state == "visible"]
        apply_stylesheet(self._archive, reader.wb)
        self._styles = Worksheet(reader.wb)
        self._epoch = reader.wb.epoch
        self._format = functools.cache(self._find_format)
        self._decimal_mark = options.decimal_mark or "."
        self._strings = _Strings()
        if part := reader.package.find(SHARED_STRINGS):
            with self._archive.open(part.PartName[1:]) as source:
                for item in _children(source, "sst", "si"):
                    self._strings.append("".join(text.text or "" for text in _runs(item)))

    def records(self, sheet: str) -> Generator[Record, None, None]:
        """The rows that are not blank, each up to its last value."""
        # Shared texts are looked up one by one below, so that a row cannot grow past its limit unseen.
        parser = WorkSheetParser(None, range(len(self._strings)), data_only=True)
        with self._archive.open(self._parts[sheet]) as source:
            for row in _children(source, "sheetData", "row"):
                row[:] = row.findall(f"{_TAG}c")
                number, cells = parser.parse_row(row)
                parser.row_dimensions.clear()
                texts: dict[int, str] = {}
                size = 0
                for cell, element in zip(cells, row, strict=True):
                    if (value := cell["value"]) is None:
                        _refuse_bare_formula(element, sheet)
                        continue
                    if element.get("t") == "s":
                        value = self._strings[int(element.findtext(f"{_TAG}v", ""))]
                    if text := self._text(value, cell["style_id"] or 0):
                        if texts.setdefault(cell["column"], text) != text:
                            raise PermanentError(f"it is damaged: sheet '{sheet}' has cell {element.get('r')} twice")
                        if (size := size + len(text)) > MAX_ROW_CHARACTERS:
                            raise _row_too_large()
                if any(text.strip() for text in texts.values()):
                    yield Record(number, [texts.get(column, "") for column in range(1, max(texts) + 1)])

    def _text(self, value: Any, style: int) -> str:
        if isinstance(value, str):
            # Characters beyond U+FFFF are escaped in two halves.
            return str(unescape(value)).encode("utf-16", "surrogatepass").decode("utf-16") if "_x" in value else value
        if isinstance(value, bool):
            return "true" if value else "false"
        kind, digits = self._format(style)
        if not isinstance(value, int | float):
            return _time_text(value, kind)
        if kind != "number" and (value >= 0 or kind == "duration"):
            try:
                return _time_text(from_excel(value, self._epoch, timedelta=kind == "duration"), kind)
            except (OverflowError, ValueError):
                pass  # Excel cannot show it as a date either, so it stays a number
        if isinstance(value, int) or (value.is_integer() and abs(value) < 1e21):
            return str(int(Decimal(repr(value)))).zfill(digits)
        return repr(value).replace(".", self._decimal_mark)

    def _find_format(self, style: int) -> tuple[str, int]:
        """What a number of this style stands for, and the digits that it is padded to, as a postal code is."""
        cell = ReadOnlyCell(self._styles, 1, 1, None, style_id=style)
        if cell.style_array.numFmtId in _ASIAN_DATES:
            return "date", 0
        code = cell.number_format or "General"
        if code.lower() == "standard":  # General, as German programs write it; its letters are no date's
            return "number", 0
        if numbers.is_timedelta_format(code):
            return "duration", 0
        if numbers.is_date_format(code):
            return "datetime" if re.search("[hs]", numbers.STRIP_RE.sub("", code).lower()) else "date", 0
        return "number", 0 if code.strip("0") else len(code)


def _opened(file: BinaryIO, limit: float) -> Any:
    signatures.refuse_other_than("zip", head := file.read(signatures.LENGTH))
    if not b"PK".startswith(head[:2]):
        raise PermanentError("it is not an .xlsx workbook. If it is text under that name, set `format: csv`")
    reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
    if "xl/workbook.bin" in reader.valid_files or "content.xml" in reader.valid_files:
        raise PermanentError("it is an .xlsb or .ods workbook. Save it as .xlsx")
    if "[Content_Types].xml" not in reader.valid_files:
        raise PermanentError("it is a zip archive, but no workbook. Set `compression: zip` and `format: auto`")
    zip_files.check_members(reader.archive.infolist(), limit)
    for part in reader.archive.infolist():
        is_index = part.filename in (ARC_CONTENT_TYPES, ARC_STYLE) or "workbook.xml" in part.filename
        if is_index and part.file_size > MAX_INDEX_BYTES:
            raise PermanentError(
                f"its part {part.filename} is over the limit of {MAX_INDEX_BYTES // MIB} MiB. Copy the sheet's values "
                "to a new workbook"
            )
    reader.read_manifest()
    reader.read_workbook()
    return reader


class _Strings:
    """The texts that all sheets share, in a fraction of the memory that a list would take."""

    def __init__(self) -> None:
        self._content = bytearray()
        self._bounds = array.array("Q", [0])

    def append(self, text: str) -> None:
        self._content += text.encode()
        self._bounds.append(len(self._content))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> str:
        if index < 0:
            raise IndexError(f"there is no text number {index}")
        return self._content[self._bounds[index] : self._bounds[index + 1]].decode()


def _children(source: IO[bytes], parent_name: str, name: str) -> Iterator[Element]:
    """Each is dropped from the tree once it has been used, and so is all that lies around them."""
    parent_tag, tag = _TAG + parent_name, _TAG + name
    parser: Any = XMLPullParser(("start", "end"))
    path: list[Element] = []
    item, elements, size = None, 0, 0
    while part := source.read(16 * 1024):
        parser.feed(part)
        size += len(part)
        for event, element in parser.read_events():
            if event == "start":
                if item is None and element.tag == tag and path and path[-1].tag == parent_tag:
                    item = element
                path.append(element)
                elements += 1
                continue
            path.pop()
            if item is not None and element is item:
                yield item
                item = None
            if item is None and path:
                del path[-1][:]
                elements, size = len(path), 0
        if elements > _MAX_ROW_ELEMENTS or size > MAX_ROW_CHARACTERS:
            raise _row_too_large()
    parser.close()


def _row_too_large() -> PermanentError:
    return PermanentError(
        f"a row is over the limit of {MAX_ROW_CHARACTERS // MIB} MiB, or has more cells than a sheet has columns"
    )


def _runs(item: Element) -> list[Element]:
    """The parts of a text, without the guides to its pronunciation."""
    return item.findall(f"{_TAG}t") + [text for run in item.findall(f"{_TAG}r") for text in run.findall(f"{_TAG}t")]


def _refuse_bare_formula(cell: Element, sheet: str) -> None:
    if cell.find(f"{_TAG}f") is not None and (cell.get("t") != "str" or cell.find(f"{_TAG}v") is None):
        raise PermanentError(
            f"cell {cell.get('r')} of sheet '{sheet}' has a formula that was never calculated. Open the workbook in a "
            "spreadsheet program and save it"
        )


def _time_text(value: datetime.date | datetime.time | datetime.timedelta, kind: str) -> str:
    if isinstance(value, datetime.timedelta):
        hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
        return f"{'-' * (value.days < 0)}{hours:02}{(datetime.datetime.min + rest).time().isoformat()[2:]}"
    if isinstance(value, datetime.datetime) and kind != "datetime" and value.time() == datetime.time():
        return value.date().isoformat()
    return value.isoformat()
