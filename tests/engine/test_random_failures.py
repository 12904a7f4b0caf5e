"""Over random graphs with random settings, under an outage, restarts and errors from every hook of a task.

A few messages are poisoned: some hook of some task always raises for them. All others are healthy, so whatever else
happens they must be delivered, and never be dropped or become dead letters. With every second seed they come in runs.

Nothing is drawn in an order that timing decides: a seed's plan is made first, and each attempt has dice of its own.
"""

import asyncio
import collections
import os
import random

from flowgen.api import Deferred, Json, PermanentError, Processor, ProcessorConfig, RunResults, TransientError
from flowgen.observability.running_flow import in_flight
from flowgen.tasks.core.buffer import Buffer
from flowgen.tasks.core.config import BufferConfig
from tests.engine.run_sink import assert_at_rest
from tests.support.flows import eventually
from tests.support.memory_broker import Broker, reading, task_types

SEEDS = int(os.environ.get("FLOWGEN_TEST_SEEDS", 120))
MESSAGES = 24
STYLES = ("inline", "coroutine", "iterator", "async iterator", "deferred", "early deferred")
POISONS = (*STYLES, "preload", "admit", "combine", "commit", "order_by")
RESTARTS = ("run", "ack", "retry", "progress", "discard")
HARMLESS = ("start", "finish", "close")
ODD_ERRORS = (PermanentError, KeyError, ZeroDivisionError, SystemExit)


def origins(data):
    return set().union(*map(origins, data["batch"])) if "batch" in data else set(data["from"])


class SlowToRead(Json):
    def is_slow_to_read(self):
        return True


class World:
    def __init__(self, seed, chance, seen):
        self.seed = seed
        self.seen = seen
        self.poison = {number: chance.choice(POISONS) for number in chance.sample(range(MESSAGES), 3)}
        # The call of a hook that raises. How often one is called depends on timing, but not whether it is.
        self.troubles = {hook: 1 for hook in HARMLESS if chance.random() < 0.04}
        if chance.random() < 0.4:
            self.troubles[chance.choice(RESTARTS)] = chance.choice([1, 1, 2, 4])
        self.calls = collections.Counter()
        self.outage = None
        self.is_over = asyncio.Event()
        self.refused = 0
        self.stored = set()
        self.letters = []
        self.effects = []
        self.writes = []

    def dice(self, *what):
        self.calls[what] += 1
        return random.Random(f"{self.seed} {what} {self.calls[what]}")

    def check(self, hook, numbers):
        if any(self.poison.get(number) == hook for number in numbers):
            self.seen[hook] += 1
            raise self.dice(hook, *sorted(numbers)).choice(ODD_ERRORS)("poison")

    def trouble(self, hook):
        self.calls[hook] += 1
        if self.troubles.get(hook) == self.calls[hook]:
            self.seen[hook] += 1
            raise TransientError(f"{hook} is not ready") if hook in HARMLESS else RuntimeError(f"{hook} is broken")


class Effect:
    def __init__(self, task, numbers):
        self.task, self._world, self._numbers, self.endings = task.name, task.world, numbers, []
        task.world.effects.append(self)

    async def commit(self):
        await asyncio.sleep(0)
        self._world.check("commit", self._numbers)
        self.endings.append("commit")

    def discard(self):
        self.endings.append("discard")
        self._world.trouble("discard")


class WorkConfig(ProcessorConfig):
    pass


class Work(Processor):
    world = None

    def preload(self, payload):
        self.world.check("preload", origins(payload.view()))

    def process(self, event):
        world, numbers = self.world, origins(event.data)
        world.check("preload", numbers)
        chance = world.dice(self.name, *sorted(numbers))
        if chance.random() < 0.2 or any(world.poison.get(number) == "commit" for number in numbers):
            self.context.stage(event, Effect(self, numbers))
        styles = [world.poison[number] for number in numbers if world.poison.get(number) in STYLES]
        style = "coroutine" if world.outage == "hang" else (styles or [chance.choice(STYLES)])[0]
        self.context.progress(event, list).append(style)
        return getattr(self, style.replace(" ", "_"))(event, numbers, chance)

    def inline(self, event, numbers, chance):
        world = self.world
        if world.outage and self.name == "sink":
            world.refused += 1
            raise chance.choice([TransientError, ConnectionError, asyncio.CancelledError])("down")
        for style in STYLES:
            world.check(style, numbers)
        if self.name == "sink":
            world.stored |= numbers
        data = {"from": sorted(numbers), "key": min(numbers) % 3}
        if any(world.poison.get(number) == "order_by" for number in numbers):
            data["key"] = OddKey(world)
        return self.output(event, SlowToRead(data) if chance.random() < 0.05 else Json(data))

    async def coroutine(self, event, numbers, chance):
        if self.world.outage == "hang" and self.name == "sink":
            self.world.refused += 1
            await self.world.is_over.wait()
        for _ in range(chance.randrange(4)):
            await asyncio.sleep(0)
        return self.inline(event, numbers, chance)

    def iterator(self, event, numbers, chance):
        for _ in range(chance.randint(1, 2)):
            yield None
            yield self.inline(event, numbers, chance)

    async def async_iterator(self, event, numbers, chance):
        for output in self.iterator(event, numbers, chance):
            await asyncio.sleep(0)
            yield output

    def deferred(self, event, numbers, chance):
        asyncio.get_running_loop().call_soon(self._settle, result := Deferred(), event, numbers, chance)
        return result

    def early_deferred(self, event, numbers, chance):
        self._settle(result := Deferred(), event, numbers, chance)
        return result

    def _settle(self, result, event, numbers, chance):
        try:
            output = self.inline(event, numbers, chance)
        except BaseException as error:
            result.fail(error)
        else:
            result.succeed(output)


class RunWork(Work):
    def process_run(self, run, seconds):
        results = []
        for index in range(len(run)):
            [number] = origins(run.preview(index).data)
            chance = self.world.dice("in a run", self.name, number)
            if number in self.world.poison or chance.random() < 0.05:
                return RunResults(results, chance.choice([None, self.process]))
            results.append(Json({"from": [number], "key": number % 3}))
            self.world.seen["passed in a run"] += 1
        return RunResults(results)


class RunStore(Work):
    def write_run(self, run, write):
        self.world.writes.append(asyncio.gather(*(self._write(run, index, write) for index in range(len(run)))))
        return len(run)

    async def _write(self, run, index, write):
        event = run.preview(index)
        numbers = origins(event.data)
        try:
            output = await self.coroutine(event, numbers, self.world.dice(self.name, *numbers))
        except BaseException as error:
            self.world.seen["failed in a run"] += 1
            write.take_out(index)[1].fail(error)
        else:
            self.world.seen["stored in a run"] += 1
            write.succeed([index], lambda index: output.payload)


class OddKey:
    """It has no JSON form, so it fails wherever it is read."""

    def __init__(self, world):
        world.seen["order_by"] += 1


class Gather(Buffer):
    world = None

    def admit(self, event):
        self.world.check("admit", origins(event.data))
        return super().admit(event)

    def combine(self, events, partition, reason):
        self.world.check("combine", set().union(*(origins(event.data) for event in events)))
        return super().combine(events, partition, reason)


class RunGather(Gather):
    def combine_data(self, payloads, reason, partition=None):
        self.world.check("combine", set().union(*(origins(payload.view()) for payload in payloads)))
        return super().combine_data(payloads, reason, partition)


class Letters(Processor):
    world = None

    def process(self, event):
        self.world.letters.append(event.data["data"]["from"][0])


def random_flow(chance, with_runs):
    """Joins, `order_by` and single slots keep runs away, so they are rarer `with_runs`."""
    odd = 0.1 if with_runs else 0.45
    policy = chance.choice(["wait", "wait", "letter", "max_deliver"])
    source = {
        "mode": chance.choice(["queue", "stream"]),
        "max_in_flight": chance.choice([5, 1000, 1000] if with_runs else [1, 5, 1000]),
        "longest_run": 1000 * with_runs,
        "backoff": ["1ms"],
    }
    if chance.random() < 0.6:
        source["ack_timeout"] = "40ms"
    # Under the other two, running out of attempts is a failure like any other.
    attempts = chance.choice([1, 3, "unlimited"]) if policy == "wait" else "unlimited"
    retry = {"max_attempts": attempts, "initial_backoff": "1ms", "max_backoff": "4ms"}
    tasks, names, batched = [], ["source"], set()
    for name in [*(f"t{index}" for index in range(chance.randint(0, 4))), "sink"]:
        fields = {"name": name, "depends_on": chance.sample(names, min(1 + (chance.random() < odd), len(names)))}
        if name != "sink" and chance.random() < 0.4:
            limits = {"size": chance.choice([1, 3, 50]), "timeout": "3ms", "max_bytes": chance.choice([None, 100])}
            tasks.append({"gather": {**fields, **limits}})
            batched.add(name)
        else:
            fields |= {"max_in_flight": chance.choice([1, 2, 64, 64] if with_runs else [1, 2, 64]), "retry": retry}
            if batched.isdisjoint(fields["depends_on"]) and chance.random() < odd:
                fields["order_by"] = "{{event.data.key}}"
            tasks.append({"store" if name == "sink" else "work": fields})
        names.append(name)
    if policy == "max_deliver":
        return tasks, source | {"max_deliver": 3}, None
    return tasks, source, {"after": 3, "during_outage": policy, "tasks": [{"letters": {"name": "letters"}}]}


async def run_one(seed, seen, logs):
    chance = random.Random(seed)
    tasks, source, dead_letter = random_flow(chance, with_runs := seed % 2)
    world, broker = World(seed, chance, seen), Broker()
    turns_before_outage, outage = chance.randrange(40), chance.choice(["errors", "errors", "hang"])
    broker.trouble = world.trouble
    about = f"seed {seed}: {source} {dead_letter} {tasks} {world.poison}"
    work, store, gather = (RunWork, RunStore, RunGather) if with_runs else (Work, Work, Gather)
    models = {name: (task, WorkConfig) for name, task in {"work": work, "store": store, "letters": Letters}.items()}
    models["gather"] = (gather, BufferConfig)
    types = {name: (type(name, (task,), {"world": world}), model) for name, (task, model) in models.items()}
    messages = [{"from": [number], "key": number % 3} for number in range(MESSAGES)]
    logs.clear()
    with task_types(**types):
        async with reading(broker, *tasks, source=source, dead_letter=dead_letter) as flow:
            stats = flow.stats("source")
            broker.publish(*messages[:8])
            for _ in range(turns_before_outage):
                await asyncio.sleep(0)
            world.outage = outage
            broker.publish(*messages[8:16])
            await eventually(lambda: world.refused, what=f"the outage to be met, {about}")
            if "ack_timeout" in source or world.outage == "errors":
                lasts, began = (0.15 if "ack_timeout" in source else 0.02), asyncio.get_running_loop().time()
                await eventually(lambda: asyncio.get_running_loop().time() > began + lasts)
            world.outage = None
            world.is_over.set()
            broker.publish(*messages[16:])
            # On a busy machine every delivery could take longer than `ack_timeout`, for ever.
            asyncio.get_running_loop().call_later(0.3, vars(flow["source"].config).update, {"ack_timeout": None})
            await eventually(broker.is_done, what=f"all messages to end, {about}")
            world.troubles = {hook: call for hook, call in world.troubles.items() if hook in HARMLESS}
            await eventually(lambda: flow.runner.ready and not flow["source"].inlet.unfinished, what=about)
            graph = flow.runner.graphs[0]
            await assert_at_rest(graph, about)
            assert not any(in_flight(outlet) for outlet in graph.outlets.values()), about
            await asyncio.gather(*world.writes)
            restarts = [entry["error"] for entry in logs if entry["event"] == "Restarting the flow"]
    assert all("is broken" in cause for cause in restarts), f"{restarts}, {about}"

    if source["mode"] == "queue":
        for key in range(MESSAGES):
            *retries, last = broker.answers[key]
            assert (retries, last != "retry") == (["retry"] * (broker.deliveries[key] - 1), True), about
        assert set(broker.ended("drop")) <= world.poison.keys(), about
    assert stats.acked + stats.nacked >= stats.received >= MESSAGES, about
    healthy = set(range(MESSAGES)) - world.poison.keys()
    dropped = {int(entry["event"].split()[4]) for entry in logs if entry["event"].startswith("Gave up")}
    assert healthy <= world.stored and healthy.isdisjoint(dropped | set(world.letters)), about
    assert world.stored | dropped | set(world.letters) == set(range(MESSAGES)), about
    assert all(len(effect.endings) == 1 for effect in world.effects), about
    timeouts = sum("ack_timeout" in entry.get("error", "") for entry in logs)
    seen.update(letters=len(world.letters), drops=len(dropped), restarts=len(restarts), timeouts=timeouts)


async def test_healthy_messages_are_delivered_and_poisoned_ones_set_aside_whatever_goes_wrong(logs):
    seen = collections.Counter()
    for seed in range(SEEDS):
        await run_one(seed, seen, logs)
    expected = (*POISONS, *RESTARTS, *HARMLESS, "letters", "drops", "restarts", "timeouts")
    expected += ("passed in a run", "stored in a run", "failed in a run")
    assert not [what for what in expected if not seen[what]], "the seeds must draw each of these"
