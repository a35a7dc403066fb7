"""Open the database, bring its schema up to date, and run transactions on it."""

import contextlib
import functools
import logging
import math
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from specwatch.errors import BadInput, CannotTell
from specwatch.monitor.store import schema, sqlite_file
from specwatch.monitor.store.damage import Damage, cause_of, check_pages, check_tables, damage_in
from specwatch.monitor.store.location import name_of, parse_location

log = logging.getLogger(__name__)
Row: TypeAlias = "sa.Row[*tuple[Any, ...]]"
READER_ROLE = "specwatch_reader"
_MIGRATION_LOCK = 0x5350_4543  # an arbitrary key for PostgreSQL's advisory lock
_READ_ONLY = "25006"
_TIMEOUT_S = 30
_RETRY_WRITE_AFTER_S = 3.0
_ROOM_BYTES = 2**20
"""More than a collector's largest batch."""
_CHECK_EVERY_S, _CHECK_SHARE = 5.0, 0.02
"""A large store is checked more seldom, so that it takes this share of the time."""
_SETTLE_S = 3.0
"""A lost file's place must stay as it is for this long: someone may be putting a backup there."""
_HASH_KEY = sa.select(schema.fleet.c.value).filter_by(name="hash_key")


class StoreUnavailable(CannotTell):
    """The database is down, full, damaged or too slow. The transaction may have committed."""


class Store(contextlib.AbstractContextManager["Store"]):
    def __init__(self, url: sa.URL) -> None:
        self.name = name_of(url)
        self._path = Path(str(url.database)) if url.get_backend_name() == "sqlite" else None
        self._engine = (
            _sqlite_engine(self._connect_to_file) if self._path else _postgresql_engine(url)
        )
        # SQLite's writers poll for their turn, and one thread can starve another.
        self._turn = threading.Lock() if self._path else contextlib.nullcontext()
        self._file: sqlite_file.OpenFile | None = None
        self._lock = threading.Lock()
        self._users = 0
        self._hash_key = ""
        self.generation = 0
        """Rises when it may have become another database. What was read before is then void."""
        # Three faults, each of which only its own remedy in `check_and_recover` ends.
        self._lost: str | None = None
        self._damage: Damage | None = None
        self._write_failure: str | None = None
        self._wrote_at = time.monotonic()
        self._failed_at = self._check_at = -math.inf
        self._place: tuple[object, float] | None = None
        """What was last seen where the lost file was, and since when."""

    @classmethod
    def open(cls, url: str, *, create: bool = False, allow_older: bool = False) -> Self:
        """Only with `create` is a store made or migrated, so a query never changes one.

        `allow_older` takes an earlier release's store as it is, since its monitor may be running.
        """
        store = cls(parse_location(url))
        try:
            store._connect(create, allow_older)
        except BaseException:
            store.close()
            raise
        return store

    def close(self) -> None:
        self._engine.dispose()
        if file := self._file:
            self._file = None
            # A log that outlived its database would be applied to the next one at that path.
            with contextlib.suppress(sqlite3.Error, OSError):
                if file.why_lost():
                    file.put_log_away(sound=not self._damage)
            file.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._in_use(), self._plain_errors(), self._engine.connect() as db:
            yield db

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction, durable once the block has ended."""
        with self._in_use():
            self._refuse_if(self._fault())  # a write would spread the damage, and might not last
            try:
                with self._transaction() as db:
                    yield db
            except StoreUnavailable as error:
                self._write_failure, self._failed_at = str(error), time.monotonic()
                raise
            self._look_at_file()
            self._refuse_if(self._fault())
        self._wrote_at = time.monotonic()

    def trouble(self) -> str | None:
        """For a monitor, which writes and checks its store every second. It never waits."""
        if time.monotonic() - self._wrote_at > _TIMEOUT_S:
            silence = f"no write to the store has returned for {_TIMEOUT_S} s"
            return self._fault() or self._write_failure or silence
        return self._fault() or self._write_failure

    def hash_key(self) -> str:
        """As last read. It never waits."""
        return self._hash_key

    def check_and_recover(self) -> None:
        """Look for damage where no query goes, and end the faults that have passed."""
        if self._lost and self._path:
            self._reopen(self._path)
        if time.monotonic() >= self._check_at:
            self._check()
        if self._write_failure and time.monotonic() - self._failed_at >= _RETRY_WRITE_AFTER_S:
            self._try_for_room()

    def _fault(self) -> str | None:
        if lost := self._lost:
            return lost
        damage = self._damage
        return damage and (
            f"the store at {self.name} is damaged ({damage.cause}); repair it or restore a backup"
        )

    def _refuse_if(self, cause: str | None) -> None:
        if cause:
            raise StoreUnavailable(cause)

    def _cannot_use(self, cause: object) -> str:
        return f"cannot use the store at {self.name}: {cause}"

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        """No connection may be made to a lost file's successor while ours are open."""
        self._look_at_file()
        with self._lock:
            self._refuse_if(self._fault() if self._file and self._file.is_empty else self._lost)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1

    def _connect_to_file(self) -> sqlite3.Connection:
        """Never to one that was just emptied: SQLite would delete its log and start afresh."""
        assert self._path
        self._look_at_file()
        self._refuse_if(self._fault() if self._file and self._file.is_empty else None)
        return sqlite_file.connect(self._path, _TIMEOUT_S)

    def _look_at_file(self) -> None:
        with self._lock:
            if not self._file or self._lost:
                return
            try:
                if cause := self._file.why_lost():
                    self._lost = self._cannot_use(cause)
                elif cause := self._file.why_cut():
                    self._suspect(Damage(cause))
            except OSError as error:  # as when its folder is closed to us, or its mount is stale
                self._lost = self._cannot_use(error.strerror)

    def _suspect(self, damage: Damage) -> None:
        if not self._damage:
            self._damage, self._check_at = damage, -math.inf

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self._plain_errors(), self._turn, self._engine.begin() as db:
            if self._path:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            yield db

    @contextlib.contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, sqlite3.Error) as error:
            if getattr(getattr(error, "orig", None), "sqlstate", None) == _READ_ONLY:
                self._engine.dispose()  # after a failover, only new connections reach the primary
            if damage := damage_in(error):
                self._suspect(damage)
            cause = self._fault() if damage else None
            raise StoreUnavailable(cause or self._cannot_use(cause_of(error))) from error

    def _connect(self, create: bool, allow_older: bool = False) -> None:
        if self._path:
            with self._plain_errors():
                self._file = self._open_file(self._path, create)
        self._migrate() if create else self._check_revision(allow_older)

    def _open_file(self, path: Path, create: bool) -> sqlite_file.OpenFile:
        try:
            sqlite_file.find_file(path, create)
            return sqlite_file.OpenFile(path, _TIMEOUT_S)
        except OSError as error:
            raise StoreUnavailable(self._cannot_use(error.strerror)) from None
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                raise BadInput(f"{self.name} is not a SQLite database") from None
            raise

    def _reopen(self, path: Path) -> None:
        """Take up the file that is at the path now. If there is none, ours is written back."""
        self._refuse_if(self._lost if self._users else None)
        try:
            if self._file:
                self._file.put_log_away(sound=not self._damage)
            place = sqlite_file.last_change(path)
            if self._place is None or self._place[0] != place:
                self._place = place, time.monotonic()
            if time.monotonic() - self._place[1] < _SETTLE_S:
                raise StoreUnavailable(self._lost)
            self._place = None
            if self._file and not self._damage:
                self._file.save_if_nameless()
        except (sqlite3.Error, OSError) as error:
            self._lost = self._cannot_use(f"it has lost a file, and cannot be saved: {error}")
            raise StoreUnavailable(self._lost) from None
        self.close()
        self._damage, self._check_at = None, -math.inf
        try:
            self._connect(create=True)
        except (BadInput, StoreUnavailable) as error:
            self.close()
            self._lost = str(error)
            raise StoreUnavailable(self._lost) from None
        self.generation += 1
        log.warning("the store is open again, after this: %s", self._lost)
        self._lost = None

    def _check(self) -> None:
        known, started_at = self._damage, time.monotonic()
        try:
            with self.reading() as db:
                check_tables(db, known)
                key = db.scalar(_HASH_KEY)
                found = self._check_pages(known) if key else Damage("its tables were emptied")
        finally:
            # Damage that is new is looked at once more, and thoroughly, without waiting.
            if self._damage is known:
                took_s = time.monotonic() - started_at
                self._check_at = started_at + max(_CHECK_EVERY_S, took_s / _CHECK_SHARE)
        if found:
            self._suspect(found)
        elif self._damage is known:
            self.generation += bool(known) or key != self._hash_key
            self._hash_key, self._damage = str(key), None

    def _check_pages(self, known: Damage | None) -> Damage | None:
        if not self._path:
            return None
        with contextlib.closing(self._connect_to_file()) as connection:
            return check_pages(connection, known)

    def _try_for_room(self) -> None:
        """A full disk lets small writes through, so they prove nothing."""
        failed_at = self._failed_at
        with self.writing() as db:
            upsert(
                db, schema.fleet, [{"name": "room", "value": secrets.token_hex(_ROOM_BYTES // 2)}]
            )
        with self.writing() as db:
            db.execute(schema.fleet.delete().filter_by(name="room"))
        if self._failed_at == failed_at:
            self._write_failure = None

    def _check_revision(self, allow_older: bool) -> None:
        with self.reading() as db:
            revision = self._revision(db)
        if revision is None:
            raise BadInput(f"{self.name} holds no Specwatch store; check --db, or use --monitor")
        if revision != schema.REVISION and not allow_older:
            raise BadInput(f"{self.name} is from an older release; start a monitor to migrate it")
        with self.reading() as db:
            self._hash_key = str(db.scalar(_HASH_KEY))

    def _revision(self, db: sa.Connection) -> str | None:
        if not sa.inspect(db).has_table(schema.REVISION_TABLE):
            return None
        revision: str | None = db.scalar(sa.text(f"SELECT * FROM {schema.REVISION_TABLE}"))
        if revision and revision > schema.REVISION:
            raise BadInput(f"{self.name} is from a newer release of Specwatch; upgrade this one")
        return revision

    def _migrate(self) -> None:
        with self._transaction() as db:
            if not self._path:
                db.exec_driver_sql("SET LOCAL statement_timeout = 0")
                db.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if self._revision(db) != schema.REVISION:
                _upgrade(db)
            key = {"name": "hash_key", "value": secrets.token_hex(32)}
            db.execute(insert(db, schema.fleet).on_conflict_do_nothing(), key)
            self._hash_key = str(db.scalar(_HASH_KEY))
            if not self._path:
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
    # The driver takes long over each parameter, so PostgreSQL gets all rows as one, in JSON.
    as_json = db.dialect.name != "sqlite" and bytes not in map(type, rows[0].values())
    statement = _upsert_statement(table, tuple(rows[0]), add, as_json)
    db.execute(statement, {"rows": msgspec.json.encode(rows).decode()} if as_json else rows)


@functools.cache
def _upsert_statement(
    table: sa.Table, columns: tuple[str, ...], add: bool, as_json: bool
) -> sa.TextClause:
    names = ", ".join(f'"{name}"' for name in columns)
    source = f"VALUES ({', '.join(f':{name}' for name in columns)})"
    if as_json:
        source = f"SELECT {names} FROM json_populate_recordset(NULL::{table.name}, :rows)"
    keys = ", ".join(f'"{column.name}"' for column in table.primary_key)
    change = '"{0}" = excluded."{0}"' + f' + {table.name}."{{0}}"' * add
    changes = ", ".join(change.format(name) for name in columns if not table.c[name].primary_key)
    return sa.text(
        f"INSERT INTO {table.name} ({names}) {source} ON CONFLICT ({keys}) DO UPDATE SET {changes}"
    )


def shared_time(db: sa.Connection) -> float:
    """A clock on which all monitors agree. Those that share a SQLite file share a host."""
    if db.dialect.name == "sqlite":
        return time.time()
    return float(db.scalar(sa.text("SELECT extract(epoch FROM clock_timestamp())")))


def _sqlite_engine(connect: Callable[[], sqlite3.Connection]) -> sa.Engine:
    return sa.create_engine(
        "sqlite://", creator=connect, poolclass=sa.QueuePool, hide_parameters=True
    )


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    # Without these, a server that vanishes holds a thread for as long as TCP keeps trying.
    patience = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "30000"}
    defaults = {"application_name": "specwatch", "client_encoding": "utf8", **patience}
    try:
        engine = sa.create_engine(
            url.set(query={**defaults, **url.query}), pool_pre_ping=True, hide_parameters=True
        )
    except sa.exc.ArgumentError:
        raise BadInput("--db: the hosts and ports after the ? do not go together") from None

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # The second frees the locks of a monitor that froze inside a transaction.
        for limit in ("statement_timeout", "idle_in_transaction_session_timeout"):
            connection.execute(f"SET {limit} = '{_TIMEOUT_S}s'")
        connection.execute("SET jit = off")  # compiling takes longer than any query here
        if connection.execute("SHOW synchronous_commit").fetchone() == ("off",):
            connection.execute("SET synchronous_commit = on")  # collectors forget what we confirm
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
