"""The model of `postgres_cdc`."""

from typing import Annotated, Any

from flowgen.api import Duration, PositionEdit, RedeliveringConfig, option, required
from flowgen.settings import POSITIVE
from flowgen.tasks.postgres.login_config import PostgresLogin


class PostgresCdcConfig(PostgresLogin, RedeliveringConfig):
    """Emits the changes of a PostgreSQL publication, and resumes after the last acknowledged one.

    The data is the new row, for a delete the old row or its key, for a truncate null, and for the copy an array of
    rows. The subject is the table, and the meta has `schema`, `table`, `lsn`, `operation_type` and, where the server
    sends the old row, `before`. See [Change capture from PostgreSQL](../data/postgres-cdc.md).
    """

    runs_once = True

    publication: str = required("The publication that names the tables.", min_length=1, max_length=63)
    slot: str = required("The replication slot, which the first start creates.", pattern=r"^[a-z0-9_]{1,63}$")
    initial_copy: bool = option(False, "Emit each table's existing rows, as arrays, before its changes.")
    copy_batch_size: int = option(1000, "The most rows in one array of the copy.", ge=1, le=1_000_000)
    status_interval: Annotated[Duration, POSITIVE] = option(
        "10s", "How often to measure the lag, look for new tables and move an idle slot on."
    )
    reset_generation: int = option(
        0, "Raise this number to discard the position and the slot, once, and start from now.", ge=0, le=2**53
    )

    def checked_position(self, edit: PositionEdit) -> Any:
        from flowgen.tasks.postgres.slot_progress import checked_position

        return checked_position(edit)
