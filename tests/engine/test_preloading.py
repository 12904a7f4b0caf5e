"""Large data is converted on a thread, whichever task or reply needs it."""

import threading

import pyarrow
import pytest

from flowgen.api import Arrow
from tests.support.flows import running

BUFFER = {"buffer": {"name": "batch", "size": 3}}
READERS = {
    "script": {"script": {"code": "event.data.len()"}},
    "iterate": {"iterate": {"iterate_key": "batch"}},
    "log": {"log": {}},
    "order_by": {"probe": {"order_by": "{{event.data.batch.0.0.n}}"}},
    "partition_key": {"buffer": {"size": 1, "partition_key": "{{event.data.batch_size}}"}},
}


class Table(Arrow):
    """Notes the threads on which it is converted."""

    def __init__(self, threads, rows=10_000):
        super().__init__(pyarrow.record_batch({"n": range(rows)}))
        self._threads = threads

    def _read(self):
        self._threads.append(threading.current_thread())
        return super()._read()


@pytest.mark.parametrize("reader", [*READERS, "reply"])
async def test_a_batch_of_tables_is_not_converted_on_the_event_loop(reader, logs):
    tasks = [{kind: {"name": "reader", **fields}} for kind, fields in READERS.get(reader, {}).items()]
    threads = []
    async with running([{"feed": {"name": "feed"}}, {"probe": {"name": "read"}}, BUFFER, *tasks]) as flow:
        flow["read"].behave = lambda event: (flow["read"].output(event, Table(threads)) for _ in range(3))
        assert (await flow["feed"].send(0, replies=reader == "reply")).failure is None
    assert len(threads) == 3 and threading.current_thread() not in threads


async def test_a_task_that_does_not_read_the_data_leaves_it_unconverted():
    threads = []
    async with running(
        [{"feed": {"name": "feed"}}, {"probe": {"name": "sink", "order_by": "{{event.subject}}"}}]
    ) as flow:
        await flow["feed"].send(Table(threads))
    assert threads == []


async def test_small_events_do_not_overtake_one_that_is_being_converted(logs):
    tasks = [
        {"feed": {"name": "feed"}},
        {"probe": {"name": "a"}},
        {"log": {"name": "log"}},
        {"probe": {"name": "sink"}},
    ]
    async with running(tasks) as flow:
        sizes = [10_000, 1, 2, 20_000, 3]
        for sent in [flow["feed"].send(Table([], rows)) for rows in sizes]:
            await sent
        assert [len(data) for data in flow["sink"].data] == sizes
