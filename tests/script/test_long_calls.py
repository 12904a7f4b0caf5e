"""One call of a built-in or helper keeps to the time limit, however long it could take."""

import json
import random

import pytest

from flowgen._rhai import Program
from flowgen.tasks.script.config import Limits
from tests.script.harness import answer, refusal, result_of, scripted

NOISE = "".join(random.Random(1).choices("ab", k=300_000))


def repeated(piece, doublings, name="s"):
    return f"let {name} = {json.dumps(piece)}; for i in 0..{doublings} {{ {name} += {name}; }}"


# Each would take seconds or minutes, and ends the script, so that no later operation can notice the time.
@pytest.mark.parametrize(
    "code",
    [
        'regex_match(event.data, "a[ab]{5000}c")',
        'regex_find(event.data, "[ab]*a[ab]{3000}[^ab]")',
        r'regex_find("é" + event.data, "\\b.*a[ab]{3000}[^ab]")',
        'regex_replace(event.data, "a[ab]{5000}c", "")',
        'regex_replace(event.data, "^([ab]*)([ab]?){1000}$", "$2")',
        repeated(r"\p{Any}", 9) + 'regex_match("a", "(?i)" + s)',
        repeated(r"\p{Any}", 9) + 'regex_match("a", `(?i)[${s}]`)',
        repeated("xxxxxxxx", 20) + 'regex_match("a", s)',
        repeated("x" * 64, 16) + 'let a = [s + "b", s + "a"]; for i in 0..13 { a += a; } a.sort()',
        repeated("%c%c%c%c", 20) + "timestamp_format(0, s).len",
        repeated("{{a}}{{a}}{{a}}{{a}}", 13) + "render(s, #{a: 1})",
        repeated("{{b}}", 6) + 'let a = []; a.pad(50000, #{b: ()}); render("{{#each a}}" + s + "{{/each}}", #{a: a})',
        'let a = []; a.pad(1000000, 0); render("", #{a: a, b: a, c: a})',
        repeated("1,1,1,1,", 20) + 'parse_yaml("[[" + s + "1]]")',
        repeated("1.2345678901234567891,", 19) + 'parse_json("[" + s + "1]").len',
    ],
)
async def test_a_long_call_stops_at_the_timeout(code):
    limits = {"timeout": "100ms", "max_memory": 2**30}
    async with scripted(f"if event.data == () {{ return 1; }} {code}", limits=limits) as flow:
        assert "limits.timeout (100ms)" in await refusal(flow, NOISE)
        assert await answer(flow) == 1


@pytest.mark.parametrize(
    "code",
    [
        'regex_match(event.data, "a[ab]{2000}c")',
        'regex_find(event.data, "[ab]*a[ab]{1000}[^ab]")',
        r'regex_match("a", "\\w{199}")',
        repeated("{{a}}", 11) + "render(s, #{a: 1})",
        'let s = ""; s.pad(4000000, "x"); 1',
        "let a = []; a.pad(30000, 1); a += a; a.sort(); 1",
    ],
)
def test_a_long_call_leaves_the_event_loop(code):
    assert Program(code, Limits()).run_inline(json.dumps(NOISE[:60_000]).encode(), None, None) is None


def stepwise(pattern):
    """The same matches, but with a worst case so bad that the search is always made in steps on the event loop."""
    return pattern + r"|\x00{7000}"


def inline_result(program, data):
    data = json.dumps(data).encode()
    for _ in range(100):
        if outcome := program.run_inline(data, None, None):
            return outcome
        program.run(data, None, None, None)
    pytest.fail("the script never ran on the event loop")


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        "a*",
        "a*?b",
        "(a|ab)(c|bcd)?",
        "(?P<word>[a-zé]+) (b)?",
        r"\b(\S+)\b",
        r"\B",
        r"(?-u:\B)",
        r"(?m)^(.)(.*)$",
        "^a|c$",
        "(?i)É+",
        "abc(d*)",
        "((a)|(b))+",
    ],
)
def test_a_stepwise_search_gives_the_library_s_results(pattern):
    code = """let text = event.data[0]; let pattern = event.data[1];
        [regex_match(text, pattern), regex_find(text, pattern), regex_replace(text, pattern, "<$0|$1|${2}$word$$>")]"""
    program = Program(code, Limits())
    choose = random.Random(2)
    for length in range(40):
        text = "".join(choose.choices(["a", "b", "abc", "d", " ", "\n", "é", "☃"][: 6 + length % 3], k=length // 2))
        expected = program.run(json.dumps([text, pattern]).encode(), None, None, None)
        assert expected[3] is None
        assert inline_result(program, [text, stepwise(pattern)]) == expected, text


async def test_ordinary_patterns_work_on_large_text():
    code = r"""[regex_find(event.data, "\\w{1,64}@\\w{1,64}\\.org"), regex_match(event.data, "\\d{4}-\\d{2}")]"""
    assert await result_of(code, "some wörds " * 500_000 + "ann@example.org") == ["ann@example.org", False]


@pytest.mark.parametrize(("replacement", "result"), [("${1}${", "a${"), ("$${1}$9$x}", "${1}}"), ("${a${1}$1", "a")])
async def test_odd_references_in_a_replacement(replacement, result):
    assert await result_of('regex_replace("a", "(a)", event.data)', replacement) == result


async def test_a_helper_s_own_buffers_are_not_the_script_s_arrays():
    code = r'regex_replace(event.data, "\\w{30}", "x")'
    assert await result_of(code, "a" * 3000, limits={"max_array_size": 2}) == "x" * 100


async def test_sorts_keep_their_results_and_errors():
    code = """let a = ["b", "é", "a"]; let n = [2, 3, 1]; let copies = [a.order(), n.order_desc()];
        a.sort_desc(); n.sort(); [copies, a, n]"""
    assert await result_of(code) == [[["a", "b", "é"], [3, 2, 1]], ["é", "b", "a"], [1, 2, 3]]
    assert await result_of("[[0, -1, 2].order_desc(), [1.5, 0.5].order()]") == [[2, 0, -1], [0.5, 1.5]]
    async with scripted('if event.data { const A = ["b", "a"]; A.sort() } else { [1, "a"].sort() }') as flow:
        assert "constant" in await refusal(flow, True)
        assert "different types" in await refusal(flow, False)
