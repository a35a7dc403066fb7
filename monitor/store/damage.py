"""Tell a store that is damaged from one that is only busy, full or away."""

import sqlite3
from typing import Any, NamedTuple

import sqlalchemy as sa

from specwatch.monitor.store import schema

_SQLITE_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_SQLITE_UNREADABLE = (sqlite3.SQLITE_IOERR_READ, sqlite3.SQLITE_IOERR_SHORT_READ)
# From PostgreSQL's appendix A: an undefined table or column; then corrupted data, a corrupted
# index, a missing file, an I/O error and a missing privilege.
_POSTGRESQL_MISSING = ("42P01", "42703")
_POSTGRESQL_UNREADABLE = ("XX001", "XX002", "58P01", "58030", "42501")


class Damage(NamedTuple):
    cause: str
    statement: str | None = None
    """Where only this shows it, for PostgreSQL has no check of all its pages."""
    parameters: Any = None


def cause_of(error: Exception) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0]


def damage_in(error: Exception) -> Damage | None:
    original, cause = getattr(error, "orig", error), cause_of(error)
    code, state = getattr(original, "sqlite_errorcode", 0), getattr(original, "sqlstate", None)
    if state in _POSTGRESQL_UNREADABLE and isinstance(error, sa.exc.StatementError):
        return Damage(cause, error.statement, error.params)
    is_missing = state in _POSTGRESQL_MISSING or cause.startswith(("no such table", "no such col"))
    is_corrupt = code & 0xFF in _SQLITE_DAMAGE or code in _SQLITE_UNREADABLE
    return Damage(cause) if is_missing or is_corrupt else None


def check_tables(db: sa.Connection, known: Damage | None) -> None:
    """Raise the database's own error. The caller rolls back."""
    for table in schema.metadata.tables.values():
        db.execute(table.select().limit(0))
    if known and known.statement:
        try:
            with db.begin_nested():
                db.exec_driver_sql(known.statement, known.parameters)
        except (sa.exc.IntegrityError, sa.exc.DataError):
            pass  # it has got past the damage, and only lacks the rest of its transaction


def check_pages(connection: sqlite3.Connection, known: Damage | None) -> Damage | None:
    """Give it a new connection, as an old one has pages in its cache."""
    # Only the slower check compares indexes with their tables.
    ((verdict,),) = connection.execute(f"PRAGMA {'integrity' if known else 'quick'}_check(1)")
    return None if verdict == "ok" else Damage(verdict.splitlines()[-1])
