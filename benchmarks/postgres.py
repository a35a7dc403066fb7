"""A PostgreSQL of one's own, on loopback. The tests use it too."""

import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import psycopg


def find_pg_ctl() -> str:
    """Debian keeps the server's programs off the path."""
    return str(max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default="pg_ctl"))


class Postgres(contextlib.AbstractContextManager["Postgres"]):
    """`durable=False` skips fsync, which only a crash of the machine would show."""

    def __init__(self, port: int, *, durable: bool = True) -> None:
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        self.folder = Path(tempfile.mkdtemp(prefix="specwatch-postgres-"))
        if self._user:
            shutil.chown(self.folder, self._user)
        self.port = port
        self._names = (f"specwatch_{n}" for n in itertools.count())
        self._options = f"-p {port} -h 127.0.0.1 -k '' {'' if durable else '-F'}"
        self._control("init", "-o", "-U postgres -A trust -E UTF8 --no-locale --no-sync")
        self.start()

    def start(self) -> None:
        self._control("start", "-l", str(self.folder / "log"), "-o", self._options)

    def stop(self, mode: str = "fast") -> None:
        """`immediate` is a crash: the next start recovers from the write-ahead log."""
        self._control("stop", "-m", mode)

    @property
    def pid(self) -> int:
        return int((self.folder / "data/postmaster.pid").read_text().split()[0])

    def url(self, database: str = "postgres", user: str = "postgres") -> str:
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def new_database(self) -> str:
        """Return the URL of an empty database."""
        name = next(self._names)
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def execute(self, sql: str, url: str | None = None) -> list[tuple[Any, ...]]:
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def _control(self, *arguments: str) -> None:
        command = [find_pg_ctl(), "-D", str(self.folder / "data"), "-t", "120", *arguments]
        subprocess.run(command, user=self._user, cwd=self.folder, check=True, capture_output=True)

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(subprocess.CalledProcessError):
            self.stop("immediate")
        shutil.rmtree(self.folder)
