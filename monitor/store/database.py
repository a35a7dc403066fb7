"""Open the database, bring its schema up to date, and run transactions on it."""

import contextlib
import math
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from specwatch.errors import BadInput, CannotTell
from specwatch.monitor.store import schema

Row: TypeAlias = "sa.Row[*tuple[Any, ...]]"
READER_ROLE = "specwatch_reader"
_MIGRATION_LOCK = 0x5350_4543  # an arbitrary key for PostgreSQL's advisory lock
_TIMEOUT_S = 30
_WARY_S = 3


class StoreUnavailable(CannotTell):
    """The database is down, full or too slow. The transaction may or may not have committed."""


class Store(contextlib.AbstractContextManager["Store"]):
    def __init__(self, url: sa.URL) -> None:
        self.name = url.set(query={}).render_as_string(hide_password=True).replace("+psycopg", "")
        self._on_sqlite = url.get_backend_name() == "sqlite"
        self._engine = _sqlite_engine(url) if self._on_sqlite else _postgresql_engine(url)
        # SQLite's writers poll for their turn, and one thread can starve another.
        self._turn = threading.Lock() if self._on_sqlite else contextlib.nullcontext()
        self.wrote_at = time.monotonic()
        self.failed_at = -math.inf
        """When a write last worked and last failed, on the monotonic clock."""

    @classmethod
    def open(cls, url: str, *, create: bool = False) -> Self:
        """Only with `create` is a store made or migrated, so a query never changes one."""
        parsed = _parse_url(url)
        if parsed.get_backend_name() == "sqlite":
            _find_file(Path(str(parsed.database)), create)
        store = cls(parsed)
        try:
            store._migrate() if create else store._check_revision()
        except BaseException:
            store.close()
            raise
        return store

    def close(self) -> None:
        self._engine.dispose()

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._plain_errors(), self._engine.connect() as db:
            yield db

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction, durable once the block has ended."""
        try:
            with self._plain_errors(), self._turn, self._engine.begin() as db:
                if self._on_sqlite:
                    db.exec_driver_sql("BEGIN IMMEDIATE")
                yield db
        except StoreUnavailable:
            self.failed_at = time.monotonic()
            raise
        self.wrote_at = time.monotonic()

    def trouble(self) -> str | None:
        """For a monitor, which writes every second. A full disk lets some writes through."""
        if time.monotonic() - self.failed_at < _WARY_S:
            return "a write to the store has just failed"
        if time.monotonic() - self.wrote_at > _TIMEOUT_S:
            return f"no write to the store has returned for {_TIMEOUT_S} s"
        return None

    def hash_key(self) -> str:
        with self.reading() as db:
            return str(db.scalar(sa.select(schema.fleet.c.value).filter_by(name="hash_key")))

    @contextlib.contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            original = getattr(error, "orig", error)
            cause = str(original).partition("\n")[0]
            if getattr(original, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise BadInput(f"{self.name} is not a SQLite database") from None
            raise StoreUnavailable(f"cannot use the store at {self.name}: {cause}") from error

    def _check_revision(self) -> None:
        with self.reading() as db:
            revision = self._revision(db)
        if revision is None:
            raise BadInput(f"{self.name} holds no Specwatch store; check --db, or use --monitor")
        if revision != schema.REVISION:
            raise BadInput(f"{self.name} is from an older release; start a monitor to migrate it")

    def _revision(self, db: sa.Connection) -> str | None:
        if not sa.inspect(db).has_table(schema.REVISION_TABLE):
            return None
        revision: str | None = db.scalar(sa.text(f"SELECT * FROM {schema.REVISION_TABLE}"))
        if revision and revision > schema.REVISION:
            raise BadInput(f"{self.name} is from a newer release of Specwatch; upgrade this one")
        return revision

    def _migrate(self) -> None:
        with self.writing() as db:
            if not self._on_sqlite:
                db.exec_driver_sql("SET LOCAL statement_timeout = 0")
                db.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if self._revision(db) != schema.REVISION:
                _upgrade(db)
            key = {"name": "hash_key", "value": secrets.token_hex(32)}
            db.execute(insert(db, schema.fleet).on_conflict_do_nothing(), key)
            if not self._on_sqlite:
                _grant_views(db)


def insert(db: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that can say ON CONFLICT."""
    return (sqlite if db.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


def upsert(
    db: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, object]], *, add: bool = False
) -> None:
    """Where a row's key exists, replace the columns that it gives, or add to them."""
    if not rows:
        return
    statement = insert(db, table)
    changes = {
        name: table.c[name] + statement.excluded[name] if add else statement.excluded[name]
        for name in rows[0]
        if not table.c[name].primary_key
    }
    db.execute(
        statement.on_conflict_do_update(index_elements=table.primary_key, set_=changes), rows
    )


def shared_time(db: sa.Connection) -> float:
    """A clock on which all monitors agree. Those that share a SQLite file share a host."""
    if db.dialect.name == "sqlite":
        return time.time()
    return float(db.scalar(sa.text("SELECT extract(epoch FROM clock_timestamp())")))


def _parse_url(text: str) -> sa.URL:
    text = text.strip()
    try:
        url = sa.make_url(text) if "://" in text else sa.URL.create("sqlite", database=text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unknown")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
        return sa.URL.create("sqlite", database=str(Path(url.database).expanduser()))
    raise BadInput("--db: expected sqlite:///FILE or postgresql://USER@HOST/DATABASE")


def _find_file(path: Path, create: bool) -> None:
    try:
        if path.is_dir():
            raise BadInput(f"--db: {path} is a folder; name a file in it")
        if path.exists():
            return
        if not create:
            raise BadInput(f"there is no store at {path}; name one with --db or --monitor")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # it holds the fleet's hash key
    except OSError as error:
        raise BadInput(f"--db: cannot use {path}: {error.strerror}") from None


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    arguments = {"timeout": _TIMEOUT_S, "isolation_level": None}
    engine = sa.create_engine(url, connect_args=arguments, hide_parameters=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "journal_size_limit = 33554432"):
            connection.execute(f"PRAGMA {pragma}").close()

    return engine


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    # Without these, a server that vanishes holds a thread for as long as TCP keeps trying.
    patience = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "30000"}
    defaults = {"application_name": "specwatch", "client_encoding": "utf8", **patience}
    try:
        engine = sa.create_engine(
            url.set(query={**defaults, **url.query}), pool_pre_ping=True, hide_parameters=True
        )
    except ImportError:
        raise BadInput("PostgreSQL needs its driver: pip install 'specwatch[postgres]'") from None

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # The second frees the locks of a monitor that froze inside a transaction.
        for limit in ("statement_timeout", "idle_in_transaction_session_timeout"):
            connection.execute(f"SET {limit} = '{_TIMEOUT_S}s'")
        connection.execute("SET jit = off")  # compiling takes longer than any query here
        connection.commit()

    return engine


def _upgrade(db: sa.Connection) -> None:
    from alembic import command, config  # slow to import, and seldom needed

    settings = config.Config(attributes={"connection": db})
    folder = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", folder.replace("%", "%%"))
    command.upgrade(settings, "head")


def _grant_views(db: sa.Connection) -> None:
    """Dashboards read the views through this role, if the database's owner has made it."""
    if db.scalar(sa.text("SELECT to_regrole(:role)"), {"role": READER_ROLE}):
        for view in schema.VIEWS:
            db.exec_driver_sql(f"GRANT SELECT ON {view} TO {READER_ROLE}")
