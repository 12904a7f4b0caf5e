import datetime
import decimal
import json
import os
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from flowgen.api import Arrow
from tests.python.harness import data_of, in_every_mode, python, result_of
from tests.support.flows import WorkerProcess, through

# `make test` installs pandas and Polars here, where no other test's pyarrow finds them.
FRAMES = Path(sys.prefix) / "frames"
ROWS = pyarrow.record_batch(
    {
        "n": pyarrow.array([1, 2, 3], pyarrow.int16()),
        "at": pyarrow.array([datetime.datetime(2026, 1, day) for day in (1, 2, 3)], pyarrow.timestamp("ms")),
        "price": [decimal.Decimal("1.10"), None, decimal.Decimal("3.30")],
        "name": ["a", "b", "a"],
    }
)


class NeverJson(Arrow):
    def view(self):
        raise AssertionError("the rows were converted")


@in_every_mode
async def test_arrow_goes_in_and_out_with_its_types_and_never_as_json(run_in):
    code = """
        import pyarrow

        def process(event):
            table = event.table
            yield from (table, table.to_batches()[0].slice(1), pyarrow.concat_tables([table, table]), table.slice(0, 0))
    """
    async with through(python(code, run_in)) as send:
        batches = [event.payload.batch for event in await send(NeverJson(ROWS))]
    assert batches == [ROWS, ROWS.slice(1), pyarrow.concat_batches([ROWS, ROWS]), ROWS.slice(0, 0)]
    if run_in != "process":
        assert batches[0]["n"].buffers()[1].address == ROWS["n"].buffers()[1].address


@pytest.mark.parametrize("run_in", ["thread", "process"])
async def test_a_buffers_batch_is_a_table_whether_its_events_were_json_or_arrow(run_in):
    code = "def process(event): n = event.table['n']; return [str(n.type), n.to_pylist(), event.data['batch_size']]"
    async with through({"buffer": {"size": 2}}, python(code, run_in)) as send:
        send.flow["in"].send({"n": 1})
        assert await data_of(send({"n": 2})) == [["int64", [1, 2], 2]]
        send.flow["in"].send(Arrow(ROWS))
        assert await data_of(send(Arrow(ROWS))) == [["int16", [1, 2, 3] * 2, 2]]


async def test_arrow_that_was_only_read_as_data_stays_arrow():
    event = await result_of("def process(event): return str(event.data[0]['price']) == '1.10' and event", Arrow(ROWS))
    assert event.payload.batch is ROWS


async def test_a_yielded_table_keeps_its_values_when_its_memory_is_reused():
    code = """
        import pyarrow

        def process(event):
            memory = bytearray(1)
            for memory[0] in (1, 2):
                column = pyarrow.Array.from_buffers(pyarrow.uint8(), 1, [None, pyarrow.py_buffer(memory)])
                yield pyarrow.table({"n": column})
    """
    async with through(python(code)) as send:
        assert await data_of(send()) == [[{"n": 1}], [{"n": 2}]]


async def test_into_joins_the_rows_of_yielded_tables():
    code = "import pyarrow\ndef process(event):\n    for n in (1, 2): yield pyarrow.table({'n': [n]})"
    assert (await result_of(code, into="rows")).data == {"rows": [{"n": 1}, {"n": 2}]}


@pytest.mark.skipif(not FRAMES.is_dir(), reason="`make test` installs pandas and Polars")
async def test_pandas_and_polars_frames_go_on_as_arrow(tmp_path):
    code = """
        import numpy, pandas, polars

        def process(event):
            frame = event.table.to_pandas()
            yield frame[frame.n > 1]
            yield frame.groupby("name")[["n"]].sum()
            yield polars.from_arrow(event.table).filter(polars.col("n") > 1)
            yield polars.from_arrow(event.table).lazy().select("name").head(1)
            yield [frame.n.sum(), frame["at"][0], numpy.arange(2), pandas.NA]
            yield frame.set_index("name", append=True).groupby("name").agg({"n": ["sum", "max"]}).head(1)
            yield frame.set_index("name", drop=False).set_index("n", append=True)[["name"]].head(1)
            yield frame[["name"]].set_index(frame.n, append=True).head(1)
            yield [0, {numpy.int64(1): numpy.array([3, "NaT"], "m8[ns]"), frame["at"][0]: numpy.datetime64("NaT", "s")}]
            yield frame.groupby("name").agg({"name": "count"})
    """
    describe = """
        def process(event, ctx):
            is_table = isinstance(event.data[0], dict)
            ctx.log.info("got", data=event.data, types=is_table and [str(field.type) for field in event.table.schema])
    """
    pyarrow.parquet.write_table(pyarrow.table(ROWS), tmp_path / "in.parquet")
    tasks = [
        {"generate": {"name": "in", "count": 1}},
        {"object_store": {"name": "read", "operation": "read", "path": (tmp_path / "in.parquet").as_uri()}},
        python(code, name="frames"),
        python(describe, name="describe", max_in_flight=1),
    ]
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(FRAMES)]))
    with WorkerProcess(tmp_path, tasks, env={"PYTHONPATH": path}) as worker:
        assert await worker.exited(60) == 1
        filtered, grouped, of_polars, lazy, scalars, levels, *indexed, keyed = worker.logs("got")
        assert "are both named 'name'" in worker.logs("Task failed")[0]["error"]
    assert filtered["data"] == of_polars["data"] == json.loads(Arrow(ROWS.slice(1)).json())
    assert filtered["types"][:2] == of_polars["types"][:2] == ["int16", "timestamp[ms]"]
    assert grouped["data"] == [{"name": "a", "n": 4}, {"name": "b", "n": 2}]
    assert lazy["data"] == [{"name": "a"}]
    assert scalars["data"] == [6, "2026-01-01T00:00:00", [0, 1], None]
    assert levels["data"] == [{"name": "a", "n_sum": 4, "n_max": 3}]
    assert [line["data"] for line in indexed] == [[{"n": 1, "name": "a"}]] * 2
    assert keyed["data"] == [0, {"1": ["PT0.000000003S", None], "2026-01-01T00:00:00": None}]
