"""The `sql` task: a query over each event's rows, on DuckDB."""
