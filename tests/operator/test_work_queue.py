import asyncio

from flowgen_operator.work_queue import WorkQueue


async def test_an_urgent_key_goes_first_and_a_key_is_worked_on_once_at_a_time():
    queue, steps, done = WorkQueue(), [], asyncio.Event()

    async def work(key):
        steps.append(key)
        if steps == ["c"]:
            queue.add("c")
            queue.add("c", urgent=True)
            queue.add_later("last", 0.01)
            await asyncio.sleep(0)
            steps.append("c ends")
        if key == "last":
            done.set()
        return True

    for key in "abca":
        queue.add(key)
    queue.add("c", urgent=True)
    running = asyncio.create_task(queue.run(work, 2))
    await asyncio.wait_for(done.wait(), 10)
    running.cancel()

    assert steps == ["c", "a", "b", "c ends", "c", "last"]


async def test_a_resync_waits_for_all_news():
    queue, steps, done = WorkQueue(), [], asyncio.Event()

    async def work(key):
        steps.append(key)
        if key == "a":
            done.set()
        return True

    for key in "ab":
        queue.add(key, routine=True)
    for key in "cb":
        queue.add(key)
    running = asyncio.create_task(queue.run(work, 1))
    await asyncio.wait_for(done.wait(), 10)
    running.cancel()

    assert steps == ["c", "b", "a"]
