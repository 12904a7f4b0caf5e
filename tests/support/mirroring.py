"""What the tests and the soak of a PostgreSQL mirror share."""

# 6,400 characters that do not compress, so the server stores them out of line.
LARGE = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 200))"


def mirror_flow(db, *between, buffer, source=None, sink=None):
    """From the publication `shop` into tables of the same names in the schema `mirror`."""
    reading = {"publication": "shop", "slot": db.name, "initial_copy": True, "status_interval": "100ms"}
    writing = {"table": "mirror.{{event.meta.table}}", "change_type": "mirror"}
    return [
        {"postgres_cdc": {"name": "changes", **db.fields, **reading, "backoff": ["10ms"], **(source or {})}},
        *between,
        *([{"buffer": {"name": "batch", **buffer}}] if buffer else []),
        {"postgres_write": {"name": "mirror", **db.fields, **writing, **(sink or {})}},
    ]


def contents(db, table):
    return [row for (row,) in db.sql(f"SELECT (whole.*)::text FROM {table} AS whole ORDER BY 1")]
