"""Over random graphs, each source message settles once, and well only if everything derived from it ended well.

Every event's data names the source messages that it came from. The probes keep their own record of what they did with
each, and the engine's verdicts are compared with that record.
"""

import asyncio
import collections
import random

import pytest

from flowgen.api import Deferred
from flowgen.errors import PermanentError, TransientError
from flowgen.events.payloads import Json
from flowgen.observability.running_flow import in_flight
from tests.support.flows import running

ATTEMPTS = 3


def origins(data):
    if isinstance(data, list):
        return set().union(*map(origins, data))
    return origins(data["batch"]) if "batch" in data else set(data["from"])


def random_tasks(chance):
    tasks = [{"feed": {"name": "t0", "max_in_flight": chance.choice([1, 4, 1000])}}]
    for index in range(1, chance.randint(2, 9)):
        names = [next(iter(task.values()))["name"] for task in tasks]
        names = [name for name in names if not name.startswith("array")]
        common = {"name": f"t{index}", "depends_on": chance.sample(names, chance.randint(1, min(2, len(names))))}
        slots = {"max_in_flight": chance.choice([1, 2, 64])}
        kind = chance.choices(["probe", "iterate", "buffer", "log", "feed"], [6, 2, 3, 1, 1])[0]
        if kind == "feed":
            tasks.append({"feed": {"name": f"t{index}"}})
        elif kind == "buffer":
            options = {"size": chance.choice([1, 3, 50]), "flush_on_completion": chance.random() < 0.3}
            tasks.append({"buffer": {**common, **options, "timeout": "1h"}})
        elif kind == "iterate":
            tasks.append({"probe": {**common, "name": f"array{index}"}})
            tasks.append({"iterate": {"name": f"t{index}", **slots}})
        elif kind == "log":
            tasks.append({"log": {**common, **slots}})
        else:
            retry = {"max_attempts": ATTEMPTS, "initial_backoff": "1us"}
            tasks.append({"probe": {**common, **slots, "retry": retry}})
    return tasks


class Chaos:
    """Gives probes random behaviour, and records it. Each draw has dice of its own, so timing cannot shift them."""

    def __init__(self, chance):
        self.seed = chance.random()
        self.throws = collections.Counter()
        self.failure_rate = chance.choice([0, 0.03, 0.15])
        self.working_on = collections.Counter()
        self.settled = collections.defaultdict(list)
        self.failures = []  # [task, origins, permanent, handled]
        self.late = []
        self.attempts = collections.Counter()

    def dice(self, *what):
        self.throws[what] += 1
        return random.Random(f"{self.seed} {what} {self.throws[what]}")

    def attach(self, task, may_handle):
        if task.name.startswith("array"):
            task.behave = lambda event: self.as_array(task, event)
        else:
            task.takes_failed = may_handle and self.dice(task.name).random() < 0.3
            task.behave = lambda event: self.behave(task, event)

    def as_array(self, task, event):
        sources = sorted(origins(event.data))
        return task.output(event, Json([{"from": sources}] * self.dice(task.name, *sources).randrange(4)))

    def behave(self, task, event):
        sources = origins(event.data)
        self.late += [source for source in sources if source in self.settled]
        self.working_on.update(sources)
        chance = self.dice(task.name, *sorted(sources))
        style = chance.choice(["inline", "coroutine", "callback"])
        if style == "inline":
            return self.outcome(task, event, sources, chance)
        if style == "coroutine":
            return self.after_a_while(task, event, sources, chance)
        later = Deferred()

        def complete():
            try:
                later.succeed(self.outcome(task, event, sources, chance))
            except (PermanentError, TransientError) as error:
                later.fail(error)

        asyncio.get_running_loop().call_soon(complete)
        return later

    async def after_a_while(self, task, event, sources, chance):
        for _ in range(chance.randrange(5)):
            await asyncio.sleep(0)
        return self.outcome(task, event, sources, chance)

    def outcome(self, task, event, sources, chance):
        self.working_on.subtract(sources)
        roll = chance.random()
        if event.failure is not None:
            if event.error.isdecimal():
                self.failures[int(event.error)]["handled"] = True
        elif roll < self.failure_rate * 4:
            permanent = roll < self.failure_rate
            self.attempts[task.name, event] += 1
            if not permanent and self.attempts[task.name, event] < ATTEMPTS:
                raise TransientError("try again")
            self.failures.append({"sources": sources, "permanent": permanent, "handled": False})
            raise (PermanentError if permanent else TransientError)(str(len(self.failures) - 1))
        if chance.random() < 0.15:
            return None
        return task.output(event, Json({"from": sorted(sources)}))

    def settle(self, delivery):
        if self.working_on[delivery.tag]:
            self.late.append(delivery.tag)
        self.settled[delivery.tag].append(delivery.failure)


async def feed_messages(feed, numbers, chaos):
    for number in numbers:
        await feed.inlet.wait_for_room()
        feed.inlet.submit(Json({"from": [number]}), chaos.settle, tag=number)
        if chaos.dice(number).random() < 0.3:
            await asyncio.sleep(0)
    feed.inlet.set_exhausted(True)


@pytest.mark.parametrize("first_seed", range(0, 300, 50))
async def test_each_message_settles_once_with_the_worst_outcome_of_its_descendants(first_seed, logs):
    verdicts = collections.Counter()
    for seed in range(first_seed, first_seed + 50):
        verdicts += await run_one(seed)
    assert verdicts["acked"] > 100 and verdicts["failed"] > 20 and verdicts["handled"] > 0


async def run_one(seed):
    chance = random.Random(seed)
    tasks = random_tasks(chance)
    chaos = Chaos(chance)
    async with running(tasks) as flow:
        graph = flow.runner.graphs[0]
        for task in graph.tasks:
            if task.origin.task_type == "probe":
                chaos.attach(task, may_handle=seed % 2)
        graph.route_failures()
        feeds = [source for source, _ in graph.sources]
        numbers = {feed: range(index * 12, index * 12 + 12) for index, feed in enumerate(feeds)}
        async with asyncio.timeout(20):
            await asyncio.gather(*(feed_messages(feed, numbers[feed], chaos) for feed in feeds))
            for feed in feeds:
                await feed.inlet.wait_until_drained()
        about = f"seed {seed}: {tasks}"
        assert not any(in_flight(outlet) for outlet in graph.outlets.values()), about
        assert not any(node.waiting or node.free != node.slots for node in graph.nodes), about
        assert not any(feed.inlet.moving or feed.inlet.queued for feed in feeds), about
    assert {tag: len(outcomes) for tag, outcomes in chaos.settled.items()} == dict.fromkeys(range(12 * len(feeds)), 1)
    assert not chaos.late, f"a message settled while an event of it was alive, {about}"

    standing = [failure for failure in chaos.failures if not failure["handled"]]
    failed = {tag for tag, [failure] in chaos.settled.items() if failure is not None}
    suspects = {source for failure in standing for source in failure["sources"]}
    assert failed <= suspects, f"a message failed for no reason, {about}"
    if any("buffer" in task for task in tasks):
        # A batch that fails permanently is sent again in parts, which gives its messages' events a second chance.
        alone = {source for failure in standing if len(failure["sources"]) == 1 for source in failure["sources"]}
        if sum("buffer" in task for task in tasks) == 1:
            assert alone <= failed, f"a failure was forgotten, {about}"
    else:
        assert failed == suspects, f"a failure was forgotten, {about}"
    return collections.Counter(
        acked=len(chaos.settled) - len(failed), failed=len(failed), handled=len(chaos.failures) - len(standing)
    )


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
async def test_through_any_batching_exactly_the_poisoned_messages_fail(first_seed, logs):
    poisoned_in_all = 0
    for seed in range(first_seed, first_seed + 50):
        chance = random.Random(seed)
        tasks = random_tasks(chance)
        chaos = Chaos(chance)
        chaos.failure_rate = 0
        names = [fields["name"] for task in tasks for fields in task.values() if fields["name"][0] == "t"]
        tasks.append({"probe": {"name": "sink", "depends_on": chance.sample(names, min(2, len(names)))}})
        poison = set(chance.sample(range(12), 2))
        refused, stored = set(), set()

        def store(event, poison=poison, refused=refused, stored=stored):
            sources = origins(event.data)
            if sources & poison:
                refused.update(sources if len(sources) == 1 else ())
                raise PermanentError("poison")
            stored.update(sources)

        async with running(tasks) as flow, asyncio.timeout(20):
            for task in flow.runner.graphs[0].tasks:
                if task.origin.task_type == "probe":
                    chaos.attach(task, may_handle=False)
            flow["sink"].behave = store
            feeds = [source for source, _ in flow.runner.sources()]
            await asyncio.gather(*(feed_messages(feed, range(12 * (feed is feeds[0])), chaos) for feed in feeds))
            await feeds[0].inlet.wait_until_drained()
        failures = {tag: failure for tag, [failure] in chaos.settled.items() if failure is not None}
        assert len(chaos.settled) == 12
        assert failures.keys() == refused, f"seed {seed}: {tasks}"
        assert all(failure.alone and failure.permanent for failure in failures.values())
        poisoned_in_all += len(refused)
    assert poisoned_in_all > 20
