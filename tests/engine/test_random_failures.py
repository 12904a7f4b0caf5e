"""Over random graphs with random settings, under an outage, restarts and errors from every hook of a task.

A few messages are poisoned: some hook of some task always raises for them. All others are healthy, so whatever else
happens they must be delivered, and never be dropped or become dead letters.
"""

import asyncio
import collections
import os
import random

from flowgen.api import Deferred, Json, PermanentError, Processor, ProcessorConfig, TransientError
from flowgen.observability.running_flow import in_flight
from flowgen.tasks.core.buffer import Buffer
from flowgen.tasks.core.config import BufferConfig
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
    def __init__(self, chance, seen):
        self.chance = chance
        self.seen = seen
        self.poison = {number: chance.choice(POISONS) for number in chance.sample(range(MESSAGES), 3)}
        self.crashes = [chance.choice(RESTARTS)] if chance.random() < 0.3 else []
        self.outage = None
        self.is_over = asyncio.Event()
        self.refused = 0
        self.stored = set()
        self.letters = []
        self.effects = []

    def check(self, hook, numbers):
        if any(self.poison.get(number) == hook for number in numbers):
            self.seen[hook] += 1
            raise self.chance.choice(ODD_ERRORS)("poison")

    def trouble(self, hook):
        if hook in self.crashes and self.chance.random() < 0.3:
            self.crashes.remove(hook)
            self.seen[hook] += 1
            raise RuntimeError(f"{hook} is broken")
        if hook in HARMLESS and self.chance.random() < 0.02:
            self.seen[hook] += 1
            raise TransientError(f"{hook} is not ready")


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
        if world.chance.random() < 0.2 or any(world.poison.get(number) == "commit" for number in numbers):
            self.context.stage(event, Effect(self, numbers))
        styles = [world.poison[number] for number in numbers if world.poison.get(number) in STYLES]
        style = "coroutine" if world.outage == "hang" else (styles or [world.chance.choice(STYLES)])[0]
        self.context.progress(event, list).append(style)
        return getattr(self, style.replace(" ", "_"))(event, numbers)

    def inline(self, event, numbers):
        world = self.world
        if world.outage and self.name == "sink":
            world.refused += 1
            raise world.chance.choice([TransientError, ConnectionError, asyncio.CancelledError])("down")
        for style in STYLES:
            world.check(style, numbers)
        if self.name == "sink":
            world.stored |= numbers
        data = {"from": sorted(numbers), "key": min(numbers) % 3}
        if any(world.poison.get(number) == "order_by" for number in numbers):
            data["key"] = OddKey(world)
        return self.output(event, SlowToRead(data) if world.chance.random() < 0.05 else Json(data))

    async def coroutine(self, event, numbers):
        if self.world.outage == "hang" and self.name == "sink":
            self.world.refused += 1
            await self.world.is_over.wait()
        for _ in range(self.world.chance.randrange(4)):
            await asyncio.sleep(0)
        return self.inline(event, numbers)

    def iterator(self, event, numbers):
        for _ in range(self.world.chance.randint(1, 2)):
            yield None
            yield self.inline(event, numbers)

    async def async_iterator(self, event, numbers):
        for output in self.iterator(event, numbers):
            await asyncio.sleep(0)
            yield output

    def deferred(self, event, numbers):
        asyncio.get_running_loop().call_soon(self._settle, result := Deferred(), event, numbers)
        return result

    def early_deferred(self, event, numbers):
        self._settle(result := Deferred(), event, numbers)
        return result

    def _settle(self, result, event, numbers):
        try:
            output = self.inline(event, numbers)
        except BaseException as error:
            result.fail(error)
        else:
            result.succeed(output)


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


class Letters(Processor):
    world = None

    def process(self, event):
        self.world.letters.append(event.data["data"]["from"][0])


def random_flow(chance):
    policy = chance.choice(["wait", "wait", "letter", "max_deliver"])
    source = {
        "mode": chance.choice(["queue", "stream"]),
        "max_in_flight": chance.choice([1, 5, 1000]),
        "backoff": ["1ms"],
    }
    if chance.random() < 0.6:
        source["ack_timeout"] = "40ms"
    # Under the other two, running out of attempts is a failure like any other.
    attempts = chance.choice([1, 3, "unlimited"]) if policy == "wait" else "unlimited"
    retry = {"max_attempts": attempts, "initial_backoff": "1ms", "max_backoff": "4ms"}
    tasks, names, batched = [], ["source"], set()
    for name in [*(f"t{index}" for index in range(chance.randint(0, 4))), "sink"]:
        fields = {"name": name, "depends_on": chance.sample(names, chance.randint(1, min(2, len(names))))}
        if name != "sink" and chance.random() < 0.4:
            limits = {"size": chance.choice([1, 3, 50]), "timeout": "3ms", "max_bytes": chance.choice([None, 100])}
            tasks.append({"gather": {**fields, **limits}})
            batched.add(name)
        else:
            fields |= {"max_in_flight": chance.choice([1, 2, 64]), "retry": retry}
            if batched.isdisjoint(fields["depends_on"]) and chance.random() < 0.4:
                fields["order_by"] = "{{event.data.key}}"
            tasks.append({"work": fields})
        names.append(name)
    if policy == "max_deliver":
        return tasks, source | {"max_deliver": 3}, None
    return tasks, source, {"after": 3, "during_outage": policy, "tasks": [{"letters": {"name": "letters"}}]}


async def run_one(seed, seen, logs):
    chance = random.Random(seed)
    tasks, source, dead_letter = random_flow(chance)
    world, broker = World(chance, seen), Broker()
    broker.trouble = world.trouble
    about = f"seed {seed}: {source} {dead_letter} {tasks} {world.poison}"
    models = {"work": (Work, WorkConfig), "gather": (Gather, BufferConfig), "letters": (Letters, WorkConfig)}
    types = {name: (type(name, (task,), {"world": world}), model) for name, (task, model) in models.items()}
    messages = [{"from": [number], "key": number % 3} for number in range(MESSAGES)]
    logs.clear()
    with task_types(**types):
        async with reading(broker, *tasks, source=source, dead_letter=dead_letter) as flow:
            stats = flow.stats("source")
            broker.publish(*messages[:8])
            for _ in range(chance.randrange(40)):
                await asyncio.sleep(0)
            world.outage = chance.choice(["errors", "errors", "hang"])
            broker.publish(*messages[8:16])
            await eventually(lambda: world.refused, what=f"the outage to be met, {about}")
            if "ack_timeout" in source or world.outage == "errors":
                lasts, began = (0.15 if "ack_timeout" in source else 0.02), asyncio.get_running_loop().time()
                await eventually(lambda: asyncio.get_running_loop().time() > began + lasts)
            world.outage = None
            world.is_over.set()
            broker.publish(*messages[16:])
            await eventually(broker.is_done, what=f"all messages to end, {about}")
            world.crashes.clear()
            await eventually(lambda: flow.runner.ready and not flow["source"].inlet.unfinished, what=about)
            graph = flow.runner.graphs[0]
            assert not any(in_flight(outlet) for outlet in graph.outlets.values()), about
            assert not any(node.waiting or node.free != node.slots or node.context.kept for node in graph.nodes), about
            assert not any(inlet.moving or inlet.queued or inlet.bytes for _, inlet in graph.sources), about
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
    assert not [what for what in expected if not seen[what]], "the seeds must draw each of these"
