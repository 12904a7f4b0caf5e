import pytest

from flowgen.events.payloads import Bytes
from tests.support.flows import Failed, flowgen, through

PAGE = """<table>
<tr id=a class=row><td class=name> Tea <b>pot</b> &amp; café </td><td><a href=" /t?x=1&amp;y " download>go</a>
<tr id=b class=row><td class=name> <td><a href="mailto:a@shop.test">write</a></table>"""
FIELDS = {
    "name": "td.name",
    "link": "a@href",
    "id": ".@id",
    "flag": "a@download",
    "mail": 'a[href$="@shop.test"]',
    "inner": "tr",
}
ROWS = [
    {"name": "Tea pot & café", "link": " /t?x=1&y ", "id": "a", "flag": "", "mail": None, "inner": None},
    {"name": None, "link": "mailto:a@shop.test", "id": "b", "flag": None, "mail": "write", "inner": None},
]


async def scraped(data, **fields):
    async with through({"html_scrape": {"row_selector": "tr, .row", "fields": FIELDS, **fields}}) as send:
        (event,) = await send(data)
    return event.data


@pytest.mark.parametrize(
    "page",
    [
        PAGE,
        Bytes(PAGE.encode("utf-8-sig")),
        Bytes(PAGE.encode("utf-16")),
        Bytes(f"<meta charset=latin1>{PAGE}".encode("cp1252")),
        Bytes(f'<meta http-equiv=Content-Type content="text/html; charset=macintosh">{PAGE}'.encode("mac-roman")),
    ],
    ids=["text", "utf-8", "utf-16", "meta charset", "meta http-equiv"],
)
async def test_rows_come_in_document_order(page):
    assert await scraped(page) == ROWS


async def test_encoding_reads_a_page_that_names_no_charset():
    assert await scraped(Bytes(PAGE.encode("cp1252")), encoding="windows-1252") == ROWS


async def test_a_field_may_hold_the_page_and_no_rows_are_one_event():
    assert await scraped({"body": PAGE}, html_field="body", emit="wrapped") == {"rows": ROWS}
    assert await scraped("<p>nothing") == []
    assert await scraped("<p> all <i>of</i> it", row_selector="p", fields={"text": "."}) == [{"text": "all of it"}]


@pytest.mark.parametrize(
    ("data", "fields", "cause"),
    [
        ({"body": PAGE}, {}, "set html_field"),
        ({"body": PAGE}, {"html_field": "bdy"}, "Did you mean 'body'"),
        (Bytes(PAGE.encode("cp1252")), {}, "not UTF-8 text; set encoding"),
    ],
)
async def test_what_is_no_page_is_an_error(data, fields, cause):
    with pytest.raises(Failed, match=cause):
        await scraped(data, **fields)


def test_lint_finds_a_bad_selector(tmp_path):
    tasks = "[generate: {name: a, count: 1}, html_scrape: {name: b, row_selector: tr, fields: {x: 'td[@href'}}]"
    (tmp_path / "flow.yaml").write_text(f"flow: {{tasks: {tasks}}}")
    result = flowgen("lint", tmp_path)
    assert result.returncode == 1 and "'td[' is not a valid CSS selector" in result.stdout + result.stderr
