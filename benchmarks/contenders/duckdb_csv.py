"""CSV to Parquet through a query, with DuckDB's own reader, writer and defaults: `SOURCE FOLDER QUERY`."""

import os
import sys
from pathlib import Path

import duckdb

source, folder, query = sys.argv[1:]
Path(folder).mkdir()
target = Path(folder, "rows.parquet")
duckdb.execute(
    f"COPY (WITH event AS (FROM read_csv($1)) {query}) TO $2 (FORMAT parquet, COMPRESSION zstd)", [source, str(target)]
)
with target.open("rb") as file:
    os.fsync(file.fileno())
