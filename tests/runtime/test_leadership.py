"""Three worker processes and one shared store, with the real lease times."""

import asyncio
import contextlib
import time

import pytest

from flowgen.store.memory import MemoryBackend
from tests.support.configmap_store import configmap_store
from tests.support.flows import WorkerProcess, eventually, running
from tests.support.receiver import Receiver
from tools.processes import freeze, thaw


async def take_over(workers, within):
    began = time.monotonic()
    [leader] = await eventually(lambda: [one for one in workers if one.metric("flowgen_flow_leader")], 60)
    assert time.monotonic() - began < within
    return leader


async def three_workers(folder, config, env):
    async with Receiver() as receiver:
        tasks = [
            {"generate": {"name": "tick", "cron": "* * * * * *", "count": 1000}},
            {"script": {"name": "number", "code": "#{ n: event.data.system_info.last_run_time }"}},
            receiver.task(),
        ]

        async def ticks_go_on():
            now = time.time()
            await eventually(lambda: max(receiver.counts, default=0) > now)

        with contextlib.ExitStack() as stack:
            workers = [
                stack.enter_context(WorkerProcess(folder / name, tasks, config, env={**env, "POD_NAME": name}))
                for name in "abc"
            ]
            for worker in workers:
                await worker.ready(60)
                assert worker.get("/readyz") == "ok\n"
            leader = await take_over(workers, within=20)
            await ticks_go_on()

            assert await leader.terminate() == 0
            gone, leader = leader, await take_over([one for one in workers if one is not leader], within=3)
            await ticks_go_on()
            assert receiver.duplicates() == 0
            await gone.start().ready()

            leader.kill()
            gone, leader = leader, await take_over([one for one in workers if one is not leader], within=20)
            await ticks_go_on()
            await gone.start().ready()

            # Frozen with a run in flight, the leader wakes up wanting to record it.
            receiver.open.clear()
            await eventually(lambda: receiver.held)
            frozen = leader
            freeze(frozen.process.pid)
            receiver.open.set()
            leader = await take_over([one for one in workers if one is not frozen], within=20)
            await ticks_go_on()
            for standby in workers:
                if standby not in (frozen, leader):
                    await standby.terminate()
            assert await leader.terminate() == 0
            recorded = max(receiver.counts)
            repeats = receiver.duplicates()
            thaw(frozen.process.pid)
            await eventually(lambda: frozen.logs("Lost the lease"))
            await ticks_go_on()
            assert frozen.metric("flowgen_flow_leader") == 1

    # The woken worker leads again from the stored cursor. Had it moved that back, it would repeat the whole gap.
    assert receiver.duplicates() - repeats <= 1
    assert receiver.has(range(min(receiver.counts), recorded + 2)), "every tick fires at least once"


async def test_a_standby_takes_over_and_a_frozen_leader_cannot_move_the_cursor(tmp_path, nats_server, control_plane):
    stores = {
        "nats": ({"cache": {"type": "nats", "url": nats_server.url}}, {}),
        "configmap": configmap_store(control_plane, "flow", tmp_path),
    }
    # Side by side, since both mostly wait for leases to lapse.
    async with asyncio.TaskGroup() as group:
        for name, (config, env) in stores.items():
            group.create_task(three_workers(tmp_path / name, config, env), name=name)


@pytest.mark.parametrize(("required", "ticking", "feeding"), [(None, 1, 2), (True, 1, 1), (False, 2, 2)])
async def test_which_sources_are_elected(required, ticking, feeding, monkeypatch):
    monkeypatch.delenv("POD_NAME", raising=False)
    tasks = [{"generate": {"name": "tick", "interval": "5ms"}}, {"feed": {"name": "feed"}}]
    flow, backend = {"require_leader_election": required, "tasks": tasks}, MemoryBackend()
    async with running(flow, backend=backend) as first, running(flow, backend=backend) as second:
        await eventually(lambda: first.stats("tick").acked > 20)
        assert sum(bool(worker.stats("tick").acked) for worker in (first, second)) == ticking
        assert sum(worker["feed"].inlet is not None for worker in (first, second)) == feeding
