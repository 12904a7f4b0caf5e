import pytest

from flowgen.api import Bytes, Json, Text
from tests.python.harness import data_of, failure_of, in_every_mode, python, result_of
from tests.support.flows import through


@in_every_mode
@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_a_result_is_the_next_events_data_and_none_filters(kind, run_in):
    code = f"""
        {kind} process(event, ctx):
            if event.data["text"]:
                ctx.meta["seen"] = [event.id, event.subject, event.meta["from"]]
                return {{**event.data, "score": len(event.data["text"])}}
    """
    async with through(python(code, run_in)) as send:
        [event] = await send({"text": "{{env.HOME}}"}, id="7", subject="orders", meta={"from": "a"})
        assert (event.data, event.id, event.subject) == ({"text": "{{env.HOME}}", "score": 12}, "7", "orders")
        assert (event.meta["from"], event.meta["seen"]) == ("a", ["7", "orders", "a"])
        assert await send({"text": ""}) == []


@in_every_mode
@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_a_generators_values_have_distinct_ids_that_repeat_in_each_delivery(kind, run_in):
    code = f"""
        {kind} process(event, ctx):
            row = {{}}
            for n in event.data:
                row["n"] = ctx.meta["n"] = n
                yield row if n else None
    """
    async with through(python(code, run_in)) as send:
        for _ in range(2):
            events = await send([4, 0, 5], id="a")
            assert [(e.id, e.data, e.meta["n"]) for e in events] == [("a-0", {"n": 4}, 4), ("a-1", {"n": 5}, 5)]
        assert await send([]) == []


@in_every_mode
async def test_returning_the_event_forwards_it_in_its_form_with_any_edits(run_in):
    code = """
        def process(event):
            event.subject = type(event.data).__name__
            if isinstance(event.data, dict):
                event.data["n"] += 1
                event.id = "mine"
            return event
    """
    async with through(python(code, run_in)) as send:
        [raw], [text], [edited] = await send(Bytes(b"\xff")), await send(Text(b"hi")), await send({"n": 1})
    assert (type(raw.payload), raw.payload.content, raw.subject) == (Bytes, b"\xff", "bytes")
    assert (type(text.payload), text.data, text.subject) == (Text, "hi", "str")
    assert (edited.data, edited.id) == ({"n": 2}, "mine")


async def test_common_python_values_become_json_and_long_numbers_keep_their_digits():
    code = """
        import collections, dataclasses, datetime, decimal, types, uuid

        @dataclasses.dataclass
        class Point:
            x: "int"

        def process(event):
            return [
                event.data, Point(1), datetime.date(2026, 1, 2), decimal.Decimal("1.10"), uuid.UUID(int=1), {1: ()},
                collections.namedtuple("Pair", "a b")(1, 2), types.MappingProxyType({"a": 0}), float("nan"), False,
            ]
    """
    event = await result_of(code, Json.parse(b"123456789012345678901234.5"))
    assert event.payload.json() == (
        b'[123456789012345678901234.5,{"x":1},"2026-01-02",1.10,"00000000-0000-0000-0000-000000000001",'
        b'{"1":[]},[1,2],{"a":0},null,false]'
    )


async def test_durations_long_integers_and_keys_of_any_scalar_type_become_json():
    code = """
        import datetime, decimal

        def process(event):
            return {decimal.Decimal("1.10"): datetime.timedelta(seconds=-1.5), 2**70: (2**70,), None: 0}
    """
    assert (await result_of(code)).payload.json() == b'{"1.10":"PT-1.5S","%d":[%d],"null":0}' % (2**70, 2**70)


@pytest.mark.parametrize("run_in", ["loop", "thread"])
async def test_an_empty_or_false_result_is_not_a_filter(run_in):
    async with through(python("def process(event): return event.data[0]", run_in)) as send:
        for value in (0, "", [], {}, False):
            assert await data_of(send([value])) == [value]


@pytest.mark.parametrize("run_in", ["loop", "thread"])
@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("{'a': {1}}", "the result cannot be written as JSON: it holds a value of type set"),
        ("functools.reduce(lambda inner, _: [inner], range(200), [])", "nested more than 128 levels"),
        ("{(1, 2): 3}", "it has a key of type tuple"),
        ("(loop := []).append(loop) or loop", "it holds itself"),
        ("asyncio.sleep(0)", "the result is a coroutine"),
        ("event['a']", "its data is event.data, as in event.data['a']"),
        ("ctx.meta.update(a=object()) or 1", "the meta cannot be written as JSON"),
        ("setattr(event, 'id', 7) or event", "event.id text or None"),
    ],
)
async def test_a_result_that_cannot_go_on_fails_with_the_cause(result, message, run_in):
    async with through(python(f"import asyncio, functools\ndef process(event, ctx): return {result}", run_in)) as send:
        failure = await failure_of(send())
    assert failure.permanent and message in str(failure)


@in_every_mode
async def test_into_joins_yielded_values_into_one_array(run_in):
    many = python("def process(event): yield from event.data['values']", run_in, into="many")
    one = python("def process(event): return event.data['values'] or None", "loop", into="one")
    async with through(many, one) as send:
        for values in ([], [1], [[1, 2]], [[1], {"a": 2}]):
            [event] = await send({"values": values}, id="a")
            assert (event.data, event.id) == ({"values": values, "many": values, "one": values or None}, "a")


async def test_when_chooses_the_events_that_the_function_sees():
    async with through(python("def process(event): return 1 / event.data", when="event.data != 0")) as send:
        assert (await data_of(send(0)), await data_of(send(2))) == ([], [0.5])


@in_every_mode
@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_setup_runs_once_on_the_params_and_its_result_is_the_state(kind, run_in, monkeypatch):
    monkeypatch.setenv("UNIT", "kg")
    code = f"""
        calls = []

        {kind} setup(params):
            calls.append(params)
            return "{{{{env.UNIT}}}}"

        def process(event, ctx):
            return [calls, ctx.state]
    """
    async with through(python(code, run_in, params={"unit": "{{env.UNIT}}", "n": 2})) as send:
        for _ in range(2):
            assert await data_of(send()) == [[[{"unit": "kg", "n": 2}], "{{env.UNIT}}"]]


@pytest.mark.parametrize("run_in", ["thread", "process"])
async def test_an_async_setup_shares_its_event_loop_with_an_async_function(run_in):
    code = """
        import asyncio

        async def setup(params):
            return asyncio.get_running_loop()

        async def process(event, ctx):
            return ctx.state is asyncio.get_running_loop()
    """
    assert (await result_of(code, run_in=run_in)).data is True


@in_every_mode
async def test_an_installed_function_is_set_up_and_called(run_in, tmp_path, monkeypatch):
    (package := tmp_path / f"acme_{run_in}").mkdir()
    (package / "__init__.py").touch()
    (package / "scoring.py").write_text(
        "import json\ndef setup(params):\n    return params['by']\n"
        "def score(event, ctx):\n    return json.loads(event.data) * ctx.state\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    task = {"python": {"function": f"{package.name}.scoring:score", "params": {"by": 3}, "run_in": run_in}}
    async with through(task) as send:
        assert await data_of(send("2")) == [6]
        assert str(await failure_of(send("x"))).endswith(f"({package}/scoring.py, line 5, in score)")


@pytest.mark.parametrize(
    "code",
    [
        "def process(event, factor=2): return 1 * factor",
        "def process(event, ctx=None): return 2 if ctx else 0",
        "class Two:\n async def __call__(self, event): return 2\nprocess = Two()",
        "import functools\nasync def two(event): return 2\nprocess = functools.wraps(two)(lambda *all: two(*all))",
        "def bare(f): return lambda *all: f(*all)\n@bare\n@bare\ndef process(event): return 2",
        "def bare(f): return lambda *all: f(*all)\n@bare\nasync def process(event, ctx): return 2",
        "import functools\nclass Two:\n def process(self, event): return 2\n"
        " process = functools.wraps(process)(lambda *all, f=process: f(*all))\nprocess = Two().process",
        "def process(event): return (n for n in [2])",
    ],
)
async def test_any_callable_of_one_or_two_parameters_will_do(code):
    assert (await result_of(code)).data == 2
