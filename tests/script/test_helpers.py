import hashlib

import pytest

from tests.script.harness import error_of, result_of

NOON = 1769862645  # 2026-01-31T12:30:45Z


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('sha256("é")', hashlib.sha256("é".encode()).hexdigest()),
        ('sha512("é")', hashlib.sha512("é".encode()).hexdigest()),
        ("sha256(blob(1, 255))", hashlib.sha256(b"\xff").hexdigest()),
        ('parse_timestamp("2026-01-31T13:30:45.250+01:00")', NOON * 1000 + 250),
        ('parse_rfc2822_timestamp("Sat, 31 Jan 2026 12:30:45 GMT")', NOON * 1000),
        (f"timestamp_to_iso({NOON})", "2026-01-31T12:30:45Z"),
        (f'timestamp_format({NOON}, "%d.%m.%Y %H:%M")', "31.01.2026 12:30"),
        (
            f"let t = {NOON}; [timestamp_to_year(t), timestamp_to_month(t), timestamp_to_day(t), timestamp_to_hour(t)]",
            [2026, 1, 31, 12],
        ),
        (f"timestamp_to_hive_path({NOON})", "year=2026/month=01/day=31/hour=12"),
        (f"[timestamp_round_to_hour({NOON}), timestamp_round_to_hour(-3601)]", [NOON - 1845, -3600]),
        ('[regex_match("ab12", `\\d+`), regex_match("ab", `^b`)]', [True, False]),
        ('[regex_find("ab12c3", `\\d+`), regex_find("ab", `\\d`)]', ["12", ""]),
        ('regex_replace("a=1, b=2.", `(?<key>\\w)=(\\d)`, "$2:$key")', "1:a, 2:b."),
        ('render("{{#each xs}}{{this}};{{/each}}", #{xs: [1, "<", (), #{a: 1}]})', '1;<;;{"a":1};'),
        ('parse_json(`[1, 2.5, null, {"a": "b"}]`)', [1, 2.5, None, {"a": "b"}]),
        ('parse_json("\\uFEFF7\\r\\n") + 1', 8),
        (
            "parse_yaml(\"a: &x {n: 1, m: 2}\\r\\nb: {<<: *x, n: 1.5}\\nc: [~, yes, '1', true]\")",
            {"a": {"n": 1, "m": 2}, "b": {"n": 1.5, "m": 2}, "c": [None, "yes", "1", True]},
        ),
        ('parse_yaml("[007, -01, 01.50, 00, 0, -0.5, 10, !!int 007]")', ["007", "-01", "01.50", "00", 0, -0.5, 10, 7]),
        ('#{a: "\\u0001", b: [()]}.to_json()', '{"a":"\\u0001","b":[null]}'),
        ('"" + #{a: [1, "x", ()], b: 1.0}', '#{"a": [1, "x", ()], "b": 1.0}'),
    ],
)
async def test_helper(code, expected):
    assert await result_of(code) == expected


async def test_guarded_built_ins_work_as_in_rhai():
    code = """
    let s = "a-b"; s.replace("-", "+="); s.pad(6, '.'); s.pad(8, "xyz"); s.replace('a', "AA");
    let a = [1]; a.pad(3, [0]);
    let b = blob(1, 2); b.pad(2, 3);
    const LIST = "a,b,c";
    let nested = #{text: "x y"}; nested.text.replace("x", "zz");
    [s, a, b.to_array(), LIST.split(","), LIST.split(',', 2), LIST.split_rev(",", 2), " x  y".split(), "hé".to_chars(),
     split(s, "="), s, nested.text]
    """
    assert await result_of(code) == [
        "AA+=b..xy",
        [1, [0], [0]],
        [2, 3],
        ["a", "b", "c"],
        ["a", "b,c"],
        ["c", "a,b"],
        ["x", "y"],
        ["h", "é"],
        ["AA+", "b..xy"],
        "AA+=b..xy",
        "zz y",
    ]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ('parse_timestamp("2026-01-31T12:30:45")', '"2026-01-31T12:30:45" is not a time like'),
        ('parse_rfc2822_timestamp("soon")', '"soon" is not a time like'),
        ("timestamp_to_iso(9223372036854775807)", "out of range"),
        ('timestamp_format(0, "%Q")', '"%Q" is not a valid time format'),
        ('regex_match("a", "(?=a)")', "look-around"),
        ('render("{{a.b}}", #{a: #{}})', "render: `a.b` is missing"),
        ('render("{{env.HOME}}", #{})', "`env.HOME` is missing"),
        ('parse_json("{")', "invalid JSON"),
        ('parse_yaml("a: [")', "invalid YAML"),
        ('parse_yaml("1\\n---\\n2")', "more than one document"),
    ],
)
async def test_bad_arguments_throw_errors_that_can_be_caught(code, message):
    error = await error_of(code)
    assert message in error
    assert error.endswith("(line 1, column 1)")
    assert await result_of(f'try {{ {code}; }} catch {{ return "caught"; }}') == "caught"
