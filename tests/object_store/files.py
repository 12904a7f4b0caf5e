"""Reads and builds files in memory."""

import io
import re
import sys
import zipfile

import pytest
import xlsxwriter
import yaml

from flowgen.errors import PermanentError
from flowgen.events.rows import rows_of
from flowgen.tasks.object_store import formats
from flowgen.tasks.object_store.format_options import FormatOptions

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["advice_in", "payloads", "read", "refusal", "workbook", "zipped", "zstd"]


def payloads(content, name="a.csv", schema=None, **options):
    content = content.encode() if isinstance(content, str) else content
    return formats.read(lambda: io.BytesIO(content), name, FormatOptions(**options), schema)


def read(content, name="a.csv", **options):
    return [row for payload in payloads(content, name, **options) for row in rows_of(payload)]


def refusal(content, name="a.csv", **options):
    with pytest.raises(PermanentError) as error:
        read(content, name, **options)
    assert name in str(error.value)
    return str(error.value)


def advice_in(message):
    """The settings that an error spells out, as a flow file would give them."""
    return [yaml.safe_load(setting) for setting in re.findall(r"`(\w+: [^`]+)`", message)]


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def workbook(*sheets, **settings):
    """Each sheet is a list of rows, or a function that fills it."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy", **settings}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            if callable(rows):
                rows(book, sheet)
                continue
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return file.getvalue()
