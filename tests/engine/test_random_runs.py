"""Each random graph runs once with single events and once with runs, and users must see no difference.

What a task does depends on the record alone. Only how events are grouped into batches depends on timing, so below a
buffer the records that arrive are compared, and not how often.
"""

import asyncio
import collections
import dataclasses
import json
import random
import zlib

import pytest

from flowgen.api import Json, PermanentError, Processor, TransientError
from tests.engine.run_sink import RunSink, RunSinkConfig, assert_at_rest
from tests.support.flows import eventually
from tests.support.memory_broker import Broker, reading, task_types

MESSAGES = 60
COUNTERS = (
    "received",
    "emitted",
    "filtered",
    "skipped",
    "failed",
    "retries",
    "cancelled",
    "acked",
    "nacked",
    "dropped",
)
ODDITIES = {
    "filter": "return ();",
    "print": "print(`NAME saw ${d.n}`);",
    "meta": "ctx.meta.NAME = d.n;",
    "address": 'return #{data: d, subject: "NAME", id: `NAME-${d.n}`};',
    "several": 'let e = d; e.via += "+"; return [d, e];',
    "thread": 'ctx.cache.get("nothing");',
    "throw": "throw `NAME refuses ${d.n}`;",
}
ENDINGS = ("event", 'd.via += "NAME"; d', "d.via += `${event.subject}${event.id}${ctx.meta.len()}`; d")
HANDLER = 'let d = event.data; if event.error != () { d.via += "!" + ctx.meta.failed_task; } d'
NO_ORDER, BY_KEY, IN_ORDER = range(3)


def draw(*facts):
    return zlib.crc32(repr(facts).encode()) >> 4


def records_in(data):
    return [record for part in data["batch"] for record in records_in(part)] if "batch" in data else [data]


@dataclasses.dataclass
class Place:
    """What is known of the events that a task sends."""

    order: int = IN_ORDER
    is_batched: bool = False


class Plan:
    """Most seeds draw few odd tasks, since one that does not carry runs keeps them away from the whole flow."""

    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self.seed = seed
        self.may_fail = chance.random() < 0.6
        self.oddness = chance.choice([0.03, 0.1, 0.35])
        self.source = {"mode": chance.choice(["queue", "stream"]), "max_in_flight": chance.choice([9, 30, 1000, 1000])}
        if self.may_fail:
            self.source["max_deliver"] = 1
        if chance.random() < 0.2:
            self.source["max_bytes"] = 600
        self.longest_run = chance.choice([5, 16, 1000])
        self.bursts = [0, *sorted(chance.sample(range(MESSAGES), 2)), MESSAGES]
        self.tasks, self.places, self.parents, self.sinks = [], {"source": Place()}, {}, {}
        for index in range(chance.randint(0, 5)):
            self._add(f"t{index}", chance.choices(["script", "buffer"], [3, 1])[0])
        parents = {parent for names in self.parents.values() for parent in names}
        leaves = [name for name in self.places if name not in parents and (name == "source" or chance.random() < 0.9)]
        for index, leaf in enumerate([*leaves, *[None] * chance.choice([0, 0, 1])]):
            self._add(f"sink{index}", "run_sink", leaf)

    def _is_odd(self):
        return self.chance.random() < self.oddness

    def _add(self, name, kind, parent=None):
        chance, names = self.chance, list(self.places)
        parents = [parent or chance.choice([names[-1], *names])]
        if self._is_odd():
            parents = sorted({*parents, chance.choice(names)})
        self.parents[name] = parents
        is_batched = any(self.places[parent].is_batched for parent in parents)
        fields = {"name": name, "depends_on": parents}
        order = min(self.places[parent].order for parent in parents)
        if kind == "script" and (is_batched or self._is_odd()):
            kind = "plain"
        if not is_batched and chance.random() < 0.3:
            fields["when"] = self._condition(parents)
        if self._is_odd() and chance.random() < 0.5:
            fields["rate_limit"] = "50000/s"
        if kind == "buffer":
            fields |= self._buffer(is_batched)
            # A batch that fails is sent again in parts, after newer ones.
            is_mixed = self.may_fail or "partition_key" in fields or "flush_on_completion" in fields
            order, is_batched = NO_ORDER if is_mixed else order, True
        else:
            slots = [1, 2, 2, 64, 64, 64] if kind == "run_sink" else [1, 1, 1, 2, 64]
            fields |= {"max_in_flight": chance.choice(slots), "retry": {"max_attempts": 3, "initial_backoff": "1us"}}
            if not is_batched and self._is_odd():
                fields["order_by"] = "{{event.data.key}}"
                order = min(order, BY_KEY)
            elif fields["max_in_flight"] > 1 and kind != "run_sink":
                order = NO_ORDER
        if kind == "script":
            fields |= {"code": self._code(name), "returns": "events"}
            order = NO_ORDER if fields["code"] == HANDLER else order
        if kind == "plain" and not is_batched and chance.random() < 0.5:
            fields["into"] = name
        self.tasks.append({kind: fields})
        if kind == "run_sink":
            self.sinks[name] = Place(order, is_batched)
        else:
            self.places[name] = Place(order if len(parents) == 1 else NO_ORDER, is_batched)

    def _condition(self, parents):
        siblings = [fields for task in self.tasks for fields in task.values() if fields["depends_on"] == parents]
        whens = [fields["when"] for fields in siblings if "when" in fields]
        if whens and "otherwise" not in whens and len(parents) == 1:
            return "otherwise"
        test = f"event.data.n % {self.chance.choice([2, 3, 9])} != 1"
        return f"if event.data.n % 13 == 5 {{ 7 }} else {{ {test} }}" if self.may_fail and self._is_odd() else test

    def _buffer(self, is_batched):
        fields = {"size": self.chance.choice([2, 7, 50]), "timeout": "2ms"}
        if self.chance.random() < 0.3:
            fields["max_bytes"] = 250
        if self._is_odd():
            is_partitioned = not is_batched and self.chance.random() < 0.6
            fields |= {"partition_key": "{{event.data.key}}"} if is_partitioned else {"flush_on_completion": True}
        return fields

    def _code(self, name):
        chance = self.chance
        if self.may_fail and chance.random() < 0.2:
            return HANDLER
        lines = ["let d = event.data;"]
        for oddity in chance.sample(sorted(ODDITIES.keys() - ({"throw"}, set())[self.may_fail]), chance.randint(0, 3)):
            every = chance.choice([3, 11, 11, 23])
            lines.append(f"if d.n % {every} == {chance.randrange(every)} {{ {ODDITIES[oddity]} }}")
        return "\n".join([*lines, chance.choice(ENDINGS)]).replace("NAME", name)

    def __str__(self):
        return f"seed {self.seed}: {self.source} {self.longest_run} {self.tasks}"


class Plain(Processor):
    """It knows nothing of runs."""

    def process(self, event):
        turns = draw(self.name, records_in(event.data)[0]["n"]) % 3
        return self._later(event, turns) if turns else self.output(event, event.payload)

    async def _later(self, event, turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        return self.output(event, Json(event.data), id="plain")


class Sink(RunSink):
    plan = broker = None

    def __init__(self, config, context):
        super().__init__(config, context)
        self.arrived, self.too_late, self.refused = [], [], []

    def takes_in_a_run(self, event):
        return draw(self.plan.seed, self.name, event.data["n"], "run") % 40 > 0

    def begin(self, event):
        self.arrived += [(event.origin.task_id, record) for record in records_in(event.data)]
        return 1 + draw(self.name, records_in(event.data)[0]["n"], "turns") % 4

    def store(self, event):
        records, broker = records_in(event.data), self.broker
        numbers = [record["n"] for record in records]
        self.too_late += [n for n in numbers if n < broker.position or broker.answers.get(n)]
        fates = {draw(self.plan.seed, self.name, n) % 25 for n in numbers}
        if self.plan.may_fail and 0 in fates:
            raise PermanentError("refused")
        meta = {key: value for key, value in event.meta.items() if key != "correlation_id"}
        whole = json.dumps([event.data, event.subject, event.id, meta, event.origin], sort_keys=True)
        if 1 in fates and whole not in self.refused:
            self.refused.append(whole)
            raise TransientError("try again")
        assert event.meta["correlation_id"]
        self.stored += map(json.dumps, records) if self.plan.sinks[self.name].is_batched else [whole]


def order_at(sink, place):
    """For each branch and key whose order is promised, the records as they first arrived."""
    lanes = collections.defaultdict(dict)
    for parent, record in sink.arrived if place.order else ():
        lanes[parent, record["key"] if place.order == BY_KEY else None][record["n"], record["via"]] = None
    return {lane: list(records) for lane, records in lanes.items()}


async def observe(plan, longest_run, logs, seen):
    broker, failures, about = Broker(), collections.Counter(), f"runs of {longest_run}, {plan}"
    sink_class = type("Sink", (Sink,), {"plan": plan, "broker": broker})
    places = plan.places | plan.sinks
    exact = [name for name in places if not any(places[parent].is_batched for parent in plan.parents.get(name, ()))]
    logs.clear()
    with task_types(run_sink=(sink_class, RunSinkConfig), plain=(Plain, RunSinkConfig)):
        async with reading(broker, *plan.tasks, source={**plan.source, "longest_run": longest_run}) as flow:
            for name in exact:
                flow.stats(name).on_failure = lambda event, *how, name=name: failures.update([(name, event.id, *how)])
            for start, end in zip(plan.bursts, plan.bursts[1:], strict=False):
                broker.publish(*({"n": n, "key": n % 3, "via": ""} for n in range(start, end)))
                for _ in range(end % 7):
                    await asyncio.sleep(0)
            await eventually(lambda: broker.is_done() or flow.runner.restarts, 10, f"all messages to end, {about}")
            assert not flow.runner.restarts, f"{flow.runner.last_death}, {about}"
            await assert_at_rest(flow.runner.graphs[0], about)
            sinks = {name: flow[name] for name in plan.sinks}
            counters = {name: {key: getattr(flow.stats(name), key) for key in COUNTERS} for name in exact}
            for name in exact:
                if name in plan.places and places[name].is_batched:
                    del counters[name]["emitted"]
                else:
                    counters[name]["timed"] = sum(flow.stats(name).durations)
    for name, sink in sinks.items():
        assert not sink.too_late, f"messages ended before {name} had answered, {about}"
        assert sink.most_open <= sink.config.max_in_flight, about
    assert all(len(answers) == 1 for answers in broker.answers.values()), about
    in_runs = sum(sink.came_in_runs for sink in sinks.values())
    seen.update(written=in_runs, acked=broker.acked_in_runs, seeds=bool(in_runs or broker.acked_in_runs))
    return {
        "deliveries": {
            name: set(sink.stored) if places[name].is_batched and plan.may_fail else collections.Counter(sink.stored)
            for name, sink in sinks.items()
        },
        "order": {name: order_at(sink, places[name]) for name, sink in sinks.items()},
        "failures": failures,
        "dropped": sorted(entry["event"] for entry in logs if entry["event"].startswith("Gave up")),
        "printed": sorted(entry["event"] for entry in logs if " saw " in entry["event"]),
        "counters": counters,
    }


@pytest.fixture(autouse=True)
def runs_however_short(monkeypatch):
    """These graphs have few slots, where the engine would find most runs not worth their cost."""
    monkeypatch.setattr("flowgen.engine.runs.feeder.SHORTEST_RUN", 1)


async def compare(seeds, logs):
    without, within = collections.Counter(), collections.Counter()
    for seed in seeds:
        plan = Plan(seed)
        expected = await observe(plan, 0, logs, without)
        found = await observe(plan, plan.longest_run, logs, within)
        for what in expected:
            assert found[what] == expected[what], f"{what}, {plan}"
    assert not +without
    assert within["seeds"] > len(seeds) / 4 and min(within["written"], within["acked"]) > 2 * len(seeds), within


async def test_runs_change_no_delivery_failure_counter_or_promised_order(logs):
    await compare(range(70), logs)


@pytest.mark.long
@pytest.mark.parametrize("first_seed", range(100, 1100, 100))
async def test_runs_change_nothing_in_many_more_graphs(first_seed, logs):
    await compare(range(first_seed, first_seed + 100), logs)
