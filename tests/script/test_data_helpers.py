"""The helpers for encodings, URLs, text, arrays, CSV, XML and time zones."""

import base64
import hashlib
import hmac
import random
import zoneinfo
from datetime import datetime
from urllib.parse import quote

import pytest

from tests.script.harness import answer, error_of, result_of, scripted

NOON = 1769862645  # 2026-01-31T12:30:45Z
LONG = "12345678901234567890.5"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("[base64_encode(blob(2, 255)), hex_encode(blob(2, 255))]", ["//8=", "ffff"]),
        ('[base64_decode("Pz8_Pg"), base64_decode("Pz8/\\r\\nPg=="), base64_decode("")]', ["???>", "???>", ""]),
        ('[url_decode("a+b%20%zz%"), url_encode(-7)]', ["a+b %zz%", "-7"]),
        (
            'parse_url("https://me:p%40ss@Example.com/a%20b?x=1&x=2&q=a+b%2B&on#top")',
            {
                "scheme": "https",
                "username": "me",
                "password": "p@ss",
                "host": "example.com",
                "port": 443,
                "path": "/a%20b",
                "query": "x=1&x=2&q=a+b%2B&on",
                "params": {"x": ["1", "2"], "q": "a b+", "on": ""},
                "fragment": "top",
            },
        ),
        ('let u = parse_url("s3://b/k"); [u.host, u.port, u.query, u.params]', ["b", None, None, {}]),
        ('regex_captures("é ab-12", `([a-z]+)-(\\d+)(x)?`)', ["ab-12", "ab", "12", None]),
        ('regex_captures("ab-12", `(?<key>\\w+)-(\\d+)`)', {"0": "ab-12", "key": "ab", "2": "12"}),
        ('[regex_captures("a", "(b)")]', [None]),
        (
            """[pad_left(7, 3, "0"), "é".pad_right(3), "a".pad_left(4, "éx"), "a".pad_right(2, '.')]""",
            ["007", "é  ", "éxéa", "a."],
        ),
        ('["abc".pad_left(2), "abc".pad_left(-1)]', ["abc", "abc"]),
        (
            """const S = " a-b "; [S.trimmed(), S.replaced("-", "+="), S.replaced('a', ""), S]""",
            ["a-b", " a+=b ", " -b ", " a-b "],
        ),
        ("[round(2.675, 2), round(-0.5, 0), 1.5.round(3), round(1250, -2), round(7, 2)]", [2.68, -1, 1.5, 1300, 7]),
        ("[type_of(round(7, 2)), type_of(round(7.0, 0))]", ["i64", "f64"]),
        (f"""["a", 1, 2.0, true, (), 'c', {LONG}].join(", ") + [].join("-")""", f"a, 1, 2.0, true, , c, {LONG}"),
        ("[[].sum(), [9007199254740992, 1].sum(), [1, 0.5].sum()]", [0, 9007199254740993, 1.5]),
        ('[[2, 1.5, 3].min(), max([2, 1.5, 3]), ["b", "a"].min(), [].max()]', [1.5, 3, "a", None]),
        ("[9007199254740992.0, 9007199254740993].max()", 9007199254740993),
        (f'const A = [{LONG}, 2, 1.5]; A.sorted().join(" ") + "|" + A.join(" ")', f"1.5 2 {LONG}|{LONG} 2 1.5"),
        ('["bb", "c", "aa"].sorted(|a, b| a.len() - b.len())', ["c", "bb", "aa"]),
        ("[1, 3, 2].sorted(|a, b| a > b)", [3, 2, 1]),
        ("let n = 2; [1, 2, 3].group_by(|x| x % n)", {"0": [2], "1": [1, 3]}),
        ("[[1], [1, 2]].group_by(|x| x[0])", {"1": [[1], [1, 2]]}),
        (
            'parse_csv("\\uFEFFid,note\\r\\n007,\\"a,\\"\\"b\\"\\"\\nc\\"\\r\\n\\r\\n2,")',
            [{"id": "007", "note": 'a,"b"\nc'}, {"id": "2", "note": ""}],
        ),
        ('parse_csv("a;b\\rend\\n", #{delimiter: ";", has_header: false})', [["a", "b"], ["end"]]),
        ('[parse_csv(""), parse_csv("a,b")]', [[], []]),
        (
            'parse_xml(`<?xml version="1.0"?>\n<o id="&lt;1"> <i> a &amp; &#233;</i><i n="2"><![CDATA[<b>]]></i>'
            "<!-- c --><x:e/></o>`)",
            {"o": {"@id": "<1", "i": [" a & é", {"@n": "2", "#text": "<b>"}], "x:e": ""}},
        ),
        ('parse_xml("<o>a<i>1</i>b</o>", #{arrays: ["i"]})', {"o": {"i": ["1"], "#text": "ab"}}),
        ('parse_datetime("31.01.2026 12:30:45", "%d.%m.%Y %T")', NOON),
        ('parse_datetime("2026-01-31 14:30:45.9 +0200", "%F %T%.f %z", "Asia/Tokyo")', NOON),
        (f'parse_datetime("{NOON}", "%s", "Asia/Tokyo")', NOON),
        ('[parse_datetime("1970-01-02", "%F"), parse_datetime("1970-01", "%Y-%m")]', [86400, 0]),
        ('parse_datetime("2026-01-31T12:30:45Z", "%FT%T%z", "Asia/Tokyo")', NOON),
        ('parse_datetime("2026-01-31T18:00:45+05:30", "%FT%T%:z")', NOON),
        ('parse_datetime("0001-01-01", "%F")', -62135596800),
        ('parse_datetime("1970-01-01 1 PM", "%F %I %p")', 13 * 3600),
        ('timestamp_to_iso(parse_datetime("2026-10-25 02:30", "%F %R", "Europe/Berlin"))', "2026-10-25T00:30:00Z"),
        ('timestamp_to_iso(parse_datetime("9999-12-31", "%F", "Europe/Berlin"))', "9999-12-30T23:00:00Z"),
        (f'timestamp_format({NOON}, "%R %Z %:z", "America/New_York")', "07:30 EST -05:00"),
        ('timestamp_format(0, "%Z %z %+")', "UTC +0000 1970-01-01T00:00:00+00:00"),
        ('[round(2.5), 2.4.round, min(1, 2.5), max("a", "b")]', [3, 2, 1, "b"]),
        (
            'fn sum(a) { "mine" } fn join(s) { "own" } fn decimal(x) { 1 } [sum([1]), [1].join(","), decimal("2")]',
            ["mine", "own", 1],
        ),
        ("let sum = 1; let m = #{max: || 5}; [sum, m.max()]", [1, 5]),
    ],
)
async def test_helper(code, expected):
    assert await result_of(code) == expected


async def test_encodings_agree_with_python():
    code = """
    let t = event.data;
    [base64_encode(t), hex_encode(t), url_encode(t), md5(t), hmac_sha256(t + "k", t),
     base64_decode(base64_encode(t)), url_decode(url_encode(t))]
    """
    async with scripted(code) as flow:
        for text in ["", "\ufeffé😀\0\r\n", "".join(map(chr, range(128)))]:
            raw = text.encode()
            signature = hmac.new(raw + b"k", raw, "sha256").hexdigest()
            encoded = [base64.b64encode(raw).decode(), raw.hex(), quote(text, safe="")]
            assert await answer(flow, text) == [*encoded, hashlib.md5(raw).hexdigest(), signature, text, text]


async def test_sorted_agrees_with_python():
    chance = random.Random(1)
    arrays = [[chance.randrange(40) / chance.choice([1, 4]) for _ in range(size)] for size in range(40)]
    assert await result_of("event.data.map(|a| a.sorted())", arrays) == [sorted(array) for array in arrays]


async def test_zones_agree_with_python():
    code = """event.data.map(|c| {
        let text = timestamp_format(c[0], "%F %T", c[1]);
        [text, parse_datetime(text, "%F %T", c[1])]
    })"""
    chance = random.Random(1)
    zones = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"]
    cases = [(chance.randrange(4 * 10**9), zone) for zone in zones for _ in range(40)]
    times = [datetime.fromtimestamp(seconds, zoneinfo.ZoneInfo(zone)).replace(fold=0) for seconds, zone in cases]
    expected = [[f"{time:%F %T}", time.timestamp()] for time in times]
    assert await result_of(code, [list(case) for case in cases]) == expected


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ('base64_decode("a!aa")', "base64_decode: the text is not base64"),
        ('base64_decode("Yf8=")', "not UTF-8 text, from byte 1"),
        ('url_decode("%ff")', "url_decode: the decoded bytes are not UTF-8"),
        ('parse_url("http://h/?a=%ff")', "parse_url: the decoded bytes are not UTF-8"),
        ('parse_url("/a")', "is not a URL like"),
        ('parse_url("http://h/".pad_right(70000, "a"))', "longer than 65536 bytes"),
        ('hmac_sha256((), "a")', "hmac_sha256: the key: expected a string or a blob, not () (null, or a missing"),
        ('pad_left("a", 3, "")', "cannot pad with an empty string"),
        ('round("1.5", 1)', "round: expected a number, not a string"),
        ("round(1.5, 9223372036854775807)", "the digits must be from"),
        ("round(9223372036854775807, -1)", "overflows"),
        ("[1, ()].sum()", "sum: item 1 is () (null, or a missing field), not a number"),
        ("[9223372036854775807, 1].sum()", "overflows"),
        ('[1, "a"].max()', "max: item 1: cannot compare a string with a number"),
        ("[1.0, 0.0 / 0.0].sorted()", "cannot compare NaN"),
        ('[1, 2].sorted(|a, b| { throw "mine" })', "mine"),
        ("[1, 2].sorted(|a, b| ())", "must give a number or a boolean"),
        ('[#{}].join(",")', "join: item 0: expected a string, a number or a boolean, not a map"),
        ("[#{}].group_by(|x| x.kind)", "group_by: the key of item 0"),
        ('parse_csv("a,b\\r\\n\\r\\n1,2,3")', "line 3: the header has 2 fields, and this row has 3"),
        ('parse_csv("a\\n\\"1\\n2")', "line 2: a quote is never closed"),
        ('parse_csv("a,a")', 'names the column "a" twice'),
        ('parse_csv("a", #{delimiter: "||"})', "one ASCII character"),
        ('parse_csv("a", #{header: true})', "the options are"),
        ('parse_xml("<a>\\n<b></a>")', "line 2: invalid XML"),
        ('parse_xml("<a>")', '"a" is never closed'),
        ('parse_xml("<a/><b/>")', "more than one root"),
        ('parse_xml("<a/>x")', "text outside"),
        ('parse_xml("")', "there is no element"),
        ('parse_xml(`<a b="1" b="2"/>`)', '"b" is repeated'),
        ('parse_xml(`<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>`)', 'the entity "e" is not one of'),
        ('parse_xml(`<!DOCTYPE a [<!ENTITY e SYSTEM "e.txt">]><a b="&e;"/>`)', "invalid XML"),
        ('parse_xml("".pad_left(3000, "<a>"))', "nested more than 128 levels"),
        ('parse_timestamp("2026-01-31 12:30:45")', "it has no offset, such as Z or +01:00; parse_datetime("),
        ('parse_timestamp("2026-01-31")', "it has no time of day and no offset; parse_datetime("),
        ('parse_datetime("2026-01-31", "%F %T")', "the text ends before the format does"),
        ('parse_datetime("2026-02-30", "%F")', "out of range"),
        ('parse_datetime("01/31/26", "%m/%d/%Y")', "%y reads one of two"),
        ('parse_datetime("2026", "%Q")', "not a valid time format"),
        ('parse_datetime("2026-01-31 CST", "%F %Z")', "%Z cannot be read"),
        ('parse_datetime("2026-03-29 02:30", "%F %R", "Europe/Berlin")', "does not exist in Europe/Berlin"),
        ('timestamp_format(0, "%F", "Berlin")', '"Berlin" is not an IANA time zone'),
        ('timestamp_format(9223372036854775807, "%F", "UTC")', "out of range"),
    ],
)
async def test_bad_arguments_throw_errors_that_can_be_caught(code, message):
    assert message in await error_of(code)
    assert await result_of(f'try {{ {code}; }} catch {{ return "caught"; }}') == "caught"


@pytest.mark.parametrize(
    ("code", "limit", "value"),
    [
        ('pad_left("a", 9223372036854775807, "é")', "max_string_size", 1000),
        ('let a = pad_right("a", 6000000); pad_right("a", 12000000)', "max_memory", 16 << 20),
        ('"".pad_left(100).replaced(" ", "".pad_left(100))', "max_string_size", 1000),
        ('["a", "b", "c"].join("".pad_left(600))', "max_string_size", 1000),
        ('hex_encode("".pad_left(600))', "max_string_size", 1000),
        ('base64_encode("".pad_left(900))', "max_string_size", 1000),
        ('url_encode("".pad_left(600))', "max_string_size", 1000),
        ('parse_csv("".pad_left(600, "a\\n"))', "max_array_size", 100),
        ('parse_csv("".pad_left(190000, "a\\n"))', "max_memory", 16 << 20),
        ('parse_xml("<a>" + "".pad_left(800, "<b/>") + "</a>")', "max_array_size", 100),
        ("blob(30).to_array().map(|x, i| i).group_by(|x| x)", "max_map_size", 20),
        (
            'regex_captures("".pad_left(1000000), "".pad_left(20, "(") + ".*".pad_right(22, ")"))',
            "max_memory",
            16 << 20,
        ),
        ("[1, 2].sorted(|a, b| { loop {} })", "max_operations", 1000),
        ('let a = []; a.pad(100000, "".pad_left(4000000)); a.sorted()', "timeout", "200ms"),
    ],
)
async def test_a_helper_stops_at_a_limit_whatever_catches(code, limit, value):
    assert f"limits.{limit}" in await error_of(f"try {{ {code}; }} catch {{}} 1", limits={limit: value})
