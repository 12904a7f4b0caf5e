import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest
import yaml

from flowgen.errors import PermanentError
from flowgen.flows.app_config import AppConfig
from flowgen.flows.catalogue import TASK_TYPES
from flowgen.flows.checking import check_flow
from flowgen_operator.checks import check_spec
from tests.support.flows import flowgen

ONCE = {"generate": {"name": "in", "count": 1}}
EACH = {"iterate": {"name": "each"}}


def flow_with(*above, **fields):
    return {"tasks": [ONCE, *above, {"sql": {"name": "q", "query": "FROM event", **fields}}]}


def problems(*above, **fields):
    return check_flow(flow_with(*above, **fields), AppConfig(), {}.get).problems


@pytest.mark.parametrize(
    ("fields", "message", "line"),
    [
        ({"query": "SELECT 1 +\nFROM event"}, 'syntax error at or near "FROM"', 2),
        ({"query": "SELECT\n'{{event.data.x}}'"}, "write $1, with no quotes, in place of {{event.data.x}}", 2),
        ({"query": "SELECT {{{event.id}}}"}, "only as a parameter", 1),
        ({"query": "SELECT $2", "parameters": [1]}, "uses $2, but `parameters` has 1", None),
        ({"query": "SELECT '$1'", "parameters": [1]}, "does not use $1", None),
        ({"query": "SELECT $name"}, "parameters are numbered", None),
        ({"query": "-- nothing"}, "the query is empty", None),
        ({"query": "SELECT 'ééééééééééééééééé'\nFROM read_csv('a.csv')"}, "read_csv() is not available", 2),
        ({"query": "PIVOT event ON a USING sum(b)"}, "must list its values", None),
        ({"tables": {"t": {"resource": "t.csv"}}}, "there is no resource 't.csv'", None),
        ({"tables": {"Event": {"resource": "t.csv"}}}, "'Event' is taken", None),
        ({"tables": {"t": {"resource": "t.csv", "schema": "{"}}}, "schema", None),
    ],
)
def test_a_mistake_is_found(fields, message, line):
    found = problems(**fields)[0]
    assert message in found.message
    assert (found.line, found.warning) == (line, False)


def test_a_query_is_not_run():
    assert problems(query="SELECT error('it ran') FROM range(1000000000000000)") == []


@pytest.mark.parametrize(
    ("above", "fields", "advised"),
    [
        ([EACH], {}, True),
        ([EACH, {"script": {"name": "s", "code": "event.data"}}], {}, True),
        ([EACH, {"buffer": {"name": "b", "size": 100}}], {}, False),
        ([EACH, {"object_store": {"name": "r", "operation": "read", "path": "file:///a.csv"}}], {}, False),
        ([EACH], {"into": "found"}, False),
        ([EACH], {"batch_size": 100}, False),
        ([EACH], {"query": "SELECT $1", "parameters": ["{{event.id}}"]}, False),
        ([], {}, False),
    ],
)
def test_a_buffer_is_advised_where_rows_come_singly(above, fields, advised):
    assert ["put a buffer" in found.message and found.warning for found in problems(*above, **fields)] == [
        True
    ] * advised


def test_without_duckdb_the_rest_is_checked_and_a_run_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    for name in [name for name in sys.modules if name.startswith("flowgen.tasks.sql.") and "config" not in name]:
        monkeypatch.delitem(sys.modules, name)
    assert problems(query="SELECT 1 +") == []
    assert "only as a parameter" in problems(query="SELECT {{event.id}}")[0].message
    with pytest.raises(PermanentError, match=r"pip install '.\[sql\]'"):
        TASK_TYPES["sql"].task_class()


def test_the_model_loads_no_library():
    code = "import sys, flowgen.tasks.sql.config; sys.exit(bool({'duckdb', 'pyarrow'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_parquet_lookup_table_is_shipped_in_a_manifest(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"town": ["Bonn"]}), tmp_path / "t.parquet")
    flow = flow_with(query="FROM t", tables={"t": {"resource": "t.parquet"}})
    flow["tasks"].append({"log": {"name": "show"}})
    (tmp_path / "flow.yaml").write_text(yaml.safe_dump({"flow": flow}))
    (tmp_path / "manifest.yaml").write_text(flowgen("manifest", tmp_path / "flow.yaml", "--resources", tmp_path).stdout)
    (tmp_path / "t.parquet").unlink()
    assert "Bonn" in flowgen("run", tmp_path / "manifest.yaml").stderr
    assert check_spec({"flow": flow}, {"t.parquet": None}).errors == []
