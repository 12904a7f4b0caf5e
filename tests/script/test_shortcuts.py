"""A run leaves out the fields that a script cannot reach, and moves data instead of copying it. Neither may show."""

import random

import orjson
import pytest

from flowgen.tasks.script.config import ScriptConfig

KEYS = ["a", "b", "c", "len"]
STEPS = [".a", ".b", ".c", "?.a", "?.b", '["a"]', '["b"]', "[0]", "[-1]", "?[0]", "[key]", "[n]", ".len"]
CALLS = [".len()", ".keys()", ".type_of()", '.contains("b")', '.remove("a")', ".len().to_string()", ".map(|i| i.a)"]
STATEMENTS = [
    "out.push({0});",
    "out.push({0});",
    "let {v} = {0};",
    "{v} = {0};",
    "for {v} in {0} {{ out.push({1}) }}",
    "for ({v}, n) in {0} {{ out.push({v}.a) }}",
    "{v}.a = {0};",
    "{v}.b.c = 1;",
    "out.push(`${{{0}}}`);",
    "out.push({0} ?? {1});",
    "out.push({0} == {1});",
    'out.push("c" in {0});',
    "out.push(({0}).b);",
    "out.push(loop {{ break {0} }});",
    "out.push(if n == 0 {{ {0} }} else {{ {1} }}.a);",
    "out.push(switch n {{ 0 => {0}, _ => {1} }});",
    "let f = || {0}; out.push(f.call());",
    "out.push(second({0}));",
    "out.push(peek!());",
    "out.push(#{{ a: #{{ b: 1 }} }}[{0}].b);",
    "throw {0};",
]
OPENING = 'let x = event.data; let y = x.a; let key = "c"; let n = 0; let out = [];'
FUNCTIONS = "fn second(x) { x.b } fn peek() { y.c }"
# A script that imports takes no shortcut.
PLAINLY = ' fn unused() { import "nothing" as nothing; }'


def compiled(code, **fields):
    return ScriptConfig(name="script", code=code, **fields).compile(code, {"nothing.rhai": ""})


def inline(program, data):
    return program.run_inline(data, None, None) or program.run_inline(data, None, None)


def value(rng, depth=0):
    if depth == 3 or rng.random() < 0.15 * depth:
        return rng.choice([None, 1, 2.5, "a", "b", True])
    if depth and rng.random() < 0.35:
        return [value(rng, depth + 1) for _ in range(rng.randint(1, 2))]
    return {key: value(rng, depth + 1) for key in rng.sample(KEYS, rng.randint(2, 4))}


def script(rng):
    roots = rng.choice([["x", "x", "y"], ["x", "y", "event.data"]])

    def access():
        steps = rng.choices(STEPS, k=rng.choice([0, 1, 1, 1, 2, 2, 2, 3]))
        return rng.choice(roots) + "".join(steps) + (rng.choice(CALLS) if rng.random() < 0.25 else "")

    lines = [rng.choice(STATEMENTS).format(access(), access(), v=rng.choice("xy")) for _ in range(rng.randint(1, 3))]
    body = " ".join(rng.choice([line, f"try {{ {line} }} catch (error) {{ out.push(error) }}"]) for line in lines)
    own_len = "fn len() { this }" if rng.random() < 0.1 else ""
    return f"{OPENING} {body} return out; {FUNCTIONS} {own_len}"


def test_random_scripts_end_as_they_do_without_shortcuts():
    rng = random.Random(1)
    documents = [orjson.dumps(value(rng)) for _ in range(100)]
    succeeded = 0
    for _ in range(800):
        code = script(rng)
        quick, plain = compiled(code), compiled(code + PLAINLY)
        for data in rng.sample(documents, 6):
            outcome = inline(quick, data)
            assert outcome == inline(plain, data), (code, data)
            succeeded += outcome[3] is None
    assert succeeded > 2000


@pytest.mark.parametrize(
    "unread",
    [b"[1,]", b'"\xff"', b'"\\ud800"', b"1e999", b"[" * 127 + b"]" * 127, b"[" * 128 + b"]" * 128, b"01", b'{"a"}'],
)
def test_a_field_that_is_not_read_is_still_checked(unread):
    data = b'{"a":1,"b":%b}' % unread
    assert inline(compiled("event.data.a"), data) == inline(compiled("event.data.a;" + PLAINLY), data)


@pytest.mark.parametrize(
    ("limit", "unread"),
    [("max_string_size", "x" * 9), ("max_array_size", [0] * 9), ("max_map_size", dict.fromkeys("abcdefghi"))],
)
def test_a_field_that_is_not_read_is_still_held_to_the_size_limits(limit, unread):
    outcome = inline(compiled("event.data.a", limits={limit: 8}), orjson.dumps({"a": 1, "b": unread}))
    assert limit in outcome[3]


@pytest.mark.parametrize(("data", "emitted"), [(b'{"b":1,"a":1}', None), (b'{"b":1,"b":1}', b'{"a":1,"b":1}')])
def test_a_result_is_compared_with_the_whole_input(data, emitted):
    assert inline(compiled("event.data.a; #{ a: 1, b: 1 }"), data)[0] == [(emitted, None)]


def test_moving_the_data_counts_the_operations_of_copying_it():
    def endings(code):
        programs = (compiled(code, limits={"max_operations": most}) for most in range(1, 16))
        return [inline(program, b'{"a":1}') is None for program in programs]

    code = "let x = event.data; return x.a;"
    assert endings(code) == endings(code + PLAINLY)
    assert set(endings(code)) == {True, False}


def test_the_value_of_a_break_can_be_the_only_use_of_the_event():
    program = compiled("loop { break [event.data.a, event.subject, ctx.meta.b] }")
    assert (program.needs_data, program.needs_envelope, program.needs_meta) == (True, True, True)


def test_variables_that_a_script_never_names_are_still_defined():
    outcome = inline(compiled('let x = event.data; [is_def_var("event"), is_def_var("ctx")]'), b"1")
    assert outcome[0] == [(b"[true,true]", None)]
