"""A real PostgreSQL on loopback, and fixtures that run a test on both kinds of store."""

import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support.processes import free_port, require


def _find_pg_ctl():
    """Debian keeps the server's programs off the path."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    return require(installed[-1] if installed else "pg_ctl", "apt-get install postgresql")


class Postgres(contextlib.AbstractContextManager):
    """`durable=False` skips fsync, which only a crash of the machine would show."""

    def __init__(self, durable=False):
        self._pg_ctl = _find_pg_ctl()
        # PostgreSQL refuses to run as root, and its user cannot enter pytest's folders.
        self._user = "postgres" if os.geteuid() == 0 else None
        self.folder = Path(tempfile.mkdtemp(prefix="specwatch-postgres-"))
        if self._user:
            shutil.chown(self.folder, self._user)
        self.port = free_port()
        self._names = (f"specwatch_{n}" for n in itertools.count())
        self._options = f"-p {self.port} -h 127.0.0.1 -k '' {'' if durable else '-F'}"
        self._control("init", "-o", "-U postgres -A trust -E UTF8 --no-locale --no-sync")
        self.start()

    def start(self):
        self._control("start", "-l", self.folder / "log", "-o", self._options)

    def stop(self, mode="fast"):
        """`immediate` is a crash: the next start recovers from the write-ahead log."""
        self._control("stop", "-m", mode)

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Return the URL of an empty database."""
        name = next(self._names)
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def execute(self, sql, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def _control(self, *arguments):
        command = [self._pg_ctl, "-D", self.folder / "data", "-t", "120", *arguments]
        subprocess.run(command, user=self._user, cwd=self.folder, check=True, capture_output=True)

    def __exit__(self, *exception):
        with contextlib.suppress(subprocess.CalledProcessError):
            self.stop("immediate")
        shutil.rmtree(self.folder)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def db_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'specwatch.db'}"
    return request.getfixturevalue("postgres").new_database()
