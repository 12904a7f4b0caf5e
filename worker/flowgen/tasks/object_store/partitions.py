"""Hive partitions: the `name=value` folders that an event's rows are written to."""

import datetime
from urllib.parse import quote

import pyarrow

from flowgen.errors import PermanentError, did_you_mean
from flowgen.events import arrow_view, schemas
from flowgen.events.payloads import Arrow, Payload
from flowgen.events.rows import to_arrow
from flowgen.events.templates import as_text
from flowgen.events.values import Misfit
from flowgen.tasks.object_store.config import TIME_PARTITIONS
from flowgen.tasks.object_store.hive_folders import NULL

MAX_PARTITIONS = 1000


def columns_among(keys: list[str]) -> list[str]:
    return [key for key in keys if key not in TIME_PARTITIONS]


def split(payload: Payload, keys: list[str], timestamp: int, schema: str | None) -> dict[str, Payload]:
    """Each folder with its part of the data. As Hive expects, a column that names folders is not in the files."""
    moment = datetime.datetime.fromtimestamp(timestamp // 1_000_000, datetime.UTC)
    times = {key: moment.strftime(form) for key, form in TIME_PARTITIONS.items()}
    if not (columns := columns_among(keys)):
        return {"/".join(times[key] for key in keys): payload}
    batch = to_arrow(payload, schema and schemas.columns(schema))
    if not batch.num_rows:
        return {}
    for name in columns:
        if name not in batch.schema.names:
            raise PermanentError(
                f"there is no column '{name}' to partition by.{did_you_mean(name, batch.schema.names)}"
            )
    if len(set(columns)) == batch.num_columns:
        raise PermanentError("every column is a partition key, so the files would be empty")
    rows: dict[str, list[int]] = {}
    for index, row in enumerate(arrow_view.rows(batch.select(columns))):
        for name in columns:
            if row[name] is None and batch[name][index].is_valid:
                raise Misfit("NaN and infinity cannot name a partition", name).in_row(index)
        folder = "/".join(times.get(key) or _folder(key, row[key]) for key in keys)
        rows.setdefault(folder, []).append(index)
    if len(rows) > MAX_PARTITIONS:
        raise PermanentError(f"the rows fall into {len(rows):,} partitions, and the limit is {MAX_PARTITIONS:,}")
    rest = batch.drop_columns(columns)
    return {folder: Arrow(rest.take(pyarrow.array(indexes))) for folder, indexes in rows.items()}


def _folder(name: str, value: object) -> str:
    text = NULL if value is None else quote(as_text(value), safe="")
    if value == NULL:  # text that only looks like the folder of nulls
        text = text.replace("_", "%5F", 1)
    return f"{quote(name, safe='')}={text}"
