"""The `sql` task: between a CSV file and Parquet, as in `files`, and for one query."""

from benchmarks.measuring import OURS, Contender, compare, module, self_timed
from benchmarks.scenarios.files import converting, measure, write_orders

_QUERY = "SELECT *, quantity * price AS total FROM event"
_TASK = {"sql": {"name": "total", "query": _QUERY}}


def sql(folder, options):
    rows = write_orders(folder / "orders.csv", options.scaled(1000 * 10**6))
    contenders = [
        Contender(OURS, converting(folder, "orders", _TASK)),
        Contender("Bare DuckDB", module("duckdb_csv", folder / "orders.csv", folder / "out", _QUERY)),
    ]
    title = "CSV → sql → Parquet"
    return compare(title, options.chosen(contenders), lambda one: measure(one, folder, rows), options.runs)


def sql_memory(folder, options):
    sizes = {f"{options.scaled(size):,} MB": options.scaled(size) * 10**6 for size in (200, 2000)}
    rows = {name: write_orders(folder / f"{size}.csv", size) for name, size in sizes.items()}
    contenders = [Contender(name, converting(folder, str(size), _TASK)) for name, size in sizes.items()]
    title = "CSV → sql → Parquet by the file's size"
    return compare(title, contenders, lambda one: measure(one, folder, rows[one.name]), options.runs)


def sql_call(folder, options):
    cases = {"One JSON object": (1, "json"), "2,000 JSON rows": (2000, "json"), "2,000 Arrow rows": (2000, "arrow")}
    contenders = [Contender(name, module("sql_calls", str(rows), form, _QUERY)) for name, (rows, form) in cases.items()]
    return compare("One query", contenders, self_timed, options.runs)
