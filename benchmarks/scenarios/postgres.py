"""Arrow into and out of PostgreSQL. An event is a row, and the server's CPU time is not counted."""

import contextlib
import json
import shutil
from urllib.parse import quote

import pyarrow.dataset

from benchmarks.measuring import OURS, Contender, compare, flowgen, module, run_to_end, self_timed
from tests.support.postgres import PASSWORD, USERNAME, PostgresServer

_ORDERS = """
SELECT n AS number, 'customer-' || n * 7919 % 50000 AS customer, (ARRAY['DE', 'FR', 'US', 'JP'])[n % 4 + 1] AS country,
    'SKU-' || n * 31 % 9999 AS sku, (n % 10 + 1)::int AS quantity, (n * 613 % 99900 + 100) / 100::float8 AS price,
    n % 3 = 0 AS paid, timestamp '2026-01-01' + n * interval '61 seconds' AS placed,
    'Flat ' || n % 999 || ', Main Street' AS address
FROM (SELECT generate_series(1, {rows}::bigint)) AS numbers (n)
"""


@contextlib.contextmanager
def _serving(folder, rows):
    """Gives the credentials file of a server that has the tables `orders` and `written`."""
    with PostgresServer(synchronize_seqscans="off", max_parallel_workers_per_gather=0) as server:
        with server.connect() as admin:
            admin.execute(f"CREATE TABLE orders AS {_ORDERS.format(rows=rows)}; CREATE TABLE written (LIKE orders)")
        url = f"postgresql://{USERNAME}:{quote(PASSWORD, safe='')}@127.0.0.1:{server.port}/postgres"
        (folder / "postgres.json").write_text(json.dumps({"url": url}))
        yield folder / "postgres.json"


def _against_bare(folder, options, way, title, bare):
    rows = max(options.scaled(200), 10) * 10_000
    with _serving(folder, rows if way == "read" else 10_000) as credentials:
        contenders = [
            Contender(OURS, module("postgres_rows", f"flowgen_{way}", credentials, rows)),
            Contender(bare, module("postgres_rows", f"bare_{way}", credentials, rows)),
        ]
        return compare(title, options.chosen(contenders), self_timed, options.runs)


def postgres_write(folder, options):
    return _against_bare(folder, options, "write", "Arrow → PostgreSQL", "Bare COPY from pyarrow's CSV writer")


def postgres_read(folder, options):
    return _against_bare(folder, options, "read", "PostgreSQL → Arrow", "Bare cursor into Arrow")


def postgres_memory(folder, options):
    sizes = {f"{options.scaled(size):,} rows": options.scaled(size) for size in (10**6, 10**7)}
    once = {"generate": {"name": "once", "count": 1}}
    write = {"object_store": {"name": "out", "operation": "write", "path": f"file://{folder}/out"}}

    def measure(contender):
        shutil.rmtree(folder / "out", ignore_errors=True)
        taken, output = run_to_end(contender, folder)
        if pyarrow.dataset.dataset(folder / "out").count_rows() != sizes[contender.name]:
            raise AssertionError(f"not every row was written:\n{output}")
        return {"per_cpu_second": sizes[contender.name] / taken["cpu_s"], "peak_mb": taken["peak_mb"]}

    with _serving(folder, 0) as credentials:
        contenders = []
        for name, rows in sizes.items():
            read = {"name": "in", "credentials_path": str(credentials), "query": _ORDERS.format(rows=rows)}
            contenders.append(Contender(name, flowgen(folder, str(rows), [once, {"postgres_query": read}, write])))
        return compare("PostgreSQL → Parquet by rows", contenders, measure, options.runs)
