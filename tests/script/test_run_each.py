"""One call into the interpreter for many records."""

import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import orjson
import pytest

from flowgen.tasks.script.config import ScriptConfig

AMPLE = 60.0
EVERY_ENDING = """
switch event.data.action {
    "filter" => (),
    "keep" => event.data,
    "forward" => event,
    "edit" => { event.data.n += 1; event },
    "rename" => { event.subject = "other"; event },
    "renumber" => { event.id = "other"; event },
    "stamp" => { ctx.meta.seen = true; event.data },
    "print" => { print(event.data.n); 1 },
    "throw" => throw `no ${event.data.n}`,
    "cache" => ctx.cache.get("key"),
    "spin" => { loop {} },
    "many" => [1, 2],
    "one" => [1],
    "none" => [],
    _ => #{ n: event.data.n * 2, from: ctx.meta.from, subject: event.subject },
}
"""
ENDINGS = [
    "filter",
    "keep",
    "forward",
    "edit",
    "rename",
    "renumber",
    "stamp",
    "print",
    "throw",
    "cache",
    "spin",
    "many",
    "one",
    "none",
]


def compiled(code, **fields):
    return ScriptConfig(name="script", code=code, **fields).compile(code, {})


def envelope(number):
    return SimpleNamespace(subject="in", id=str(number), timestamp=number, task_id=0, task_type="feed", error=None)


def inline(program, *record):
    return program.run_inline(*record) or program.run_inline(*record) or program.run_inline(*record)


def one_by_one(program, data, meta, envelopes):
    plain = []
    for record in zip(data, meta, envelopes, strict=True):
        outcome = inline(program, *record)
        if outcome is None:
            return plain, None
        events, changed_meta, lines, error = outcome
        moved = any(address not in (None, (record[2].subject, record[2].id)) for _, address in events)
        if changed_meta or lines or error or moved or len(events) > 1:
            return plain, outcome
        plain.append((events[0][0] or record[0]) if events else None)
    return plain, None


@pytest.mark.parametrize("returns", ["data", "events"])
def test_each_record_ends_as_it_would_alone(returns):
    program = compiled(EVERY_ENDING, returns=returns)
    rng = random.Random(1)
    stops = set()
    for _ in range(150):
        numbers = range(rng.randrange(12))
        actions = [rng.choice(ENDINGS) if rng.random() < 0.4 else "map" for _ in numbers]
        data = [orjson.dumps({"action": action, "n": rng.choice([1, 7, 2**62, "x"] + [3] * 30)}) for action in actions]
        meta = [orjson.dumps({"from": number}) for number in numbers]
        envelopes = [envelope(number) for number in numbers]
        plain, outcome = program.run_each(data, meta, envelopes, AMPLE)
        assert (plain, outcome) == one_by_one(program, data, meta, envelopes)
        stops.update(actions[len(plain) : len(plain) + 1])
    assert stops >= {"stamp", "print", "throw", "cache", "spin"}


def test_unchanged_data_is_the_very_input():
    data = [b'{"n": 1}', b"[ 2 ]"]
    plain, _ = compiled("event.data").run_each(data, None, None, AMPLE)
    assert list(map(id, plain)) == list(map(id, data))


def test_a_record_sees_nothing_of_the_one_before():
    program = compiled("let seen = [event.data.mark, event.mark]; event.data.mark = 1; event.mark = 1; seen")
    assert program.run_each([b"{}"] * 3, None, None, AMPLE) == ([b"[null,null]"] * 3, None)


def test_each_record_has_its_own_operations():
    program = compiled("let n = 0; for i in 0..event.data { n += 1 } `${n}`", limits={"max_operations": 200})
    assert program.run_each([b"20"] * 50 + [b"200", b"20"], None, None, AMPLE) == ([b'"20"'] * 50, None)


def test_a_long_record_ends_the_call_only_if_the_script_reads_data():
    data = [b"1", orjson.dumps("x" * (2**16 - 2)), orjson.dumps("x" * (2**16 - 1)), b"not JSON"]
    assert compiled("event.data; 0").run_each(data, None, None, AMPLE) == ([b"0"] * 2, None)
    assert compiled("0").run_each(data, None, None, AMPLE) == ([b"0"] * 4, None)


def test_one_record_is_done_however_little_time_there_is():
    assert compiled("0").run_each([b"1"] * 3, None, None, 0) == ([b"0"], None)


def test_lists_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="one item for each record"):
        compiled("ctx.meta").run_each([b"1", b"2"], [b"{}"], None, AMPLE)


def test_threads_can_take_turns_at_inline_runs_while_others_run_in_the_background():
    program = compiled("let words = []; for n in 0..event.data { words.push(#{ word: `w${n}` }) } words")
    data = [b"%d" % length for length in range(20)]
    expected = [orjson.dumps([{"word": f"w{n}"} for n in range(length)]) for length in range(20)]

    def work(number):
        if number % 2:
            return [program.run(text, None, None, None)[0][0][0] for text in data]
        results = []
        while len(results) < len(data):
            results += program.run_each(data[len(results) :], None, None, AMPLE)[0]
        return results

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(100))) == [expected] * 100
