"""The GRANT that mends a refusal."""

import re

import psycopg

from flowgen.tasks.postgres.pool import Session

_REFUSED = re.compile(r"permission denied for (table|view|materialized view|foreign table|sequence|schema) (.+)")
_TEMPORARY = "permission denied to create temporary tables"
_NAMES = """
SELECT quote_ident(current_user), quote_ident(current_database()), quote_ident(%(name)s), (
    SELECT format('%%I.%%I', nspname, relname)
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE relname = %(name)s
    ORDER BY nspname = %(schema)s DESC, pg_table_is_visible(c.oid) DESC LIMIT 1
)
"""


async def missing_grant(error: psycopg.Error, session: Session, on_tables: str, schema: str = "") -> str:
    """Empty for any other error. The server does not say which schema it means, so `schema` is preferred."""
    message = error.diag.message_primary or ""
    refused = _REFUSED.fullmatch(message)
    if not refused and not message.startswith(_TEMPORARY):
        return ""
    kind, name = refused.groups() if refused else ("database", "")
    [(role, database, plain, qualified)] = await (
        await session.connection.execute(_NAMES, {"name": name, "schema": schema})
    ).fetchall()
    grants = {
        "database": f"TEMPORARY ON DATABASE {database}",
        "schema": f"USAGE ON SCHEMA {plain}",
        "sequence": f"USAGE ON SEQUENCE {qualified}",
    }
    return f"To allow it, run: GRANT {grants.get(kind, f'{on_tables} ON {qualified}')} TO {role}"
