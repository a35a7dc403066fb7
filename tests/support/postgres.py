"""A real PostgreSQL for tests, and fixtures that run a test on both kinds of store."""

import pytest

from benchmarks import postgres as server
from tests.support.processes import free_port, require


class Postgres(server.Postgres):
    def __init__(self):
        require(server.find_pg_ctl(), "apt-get install postgresql")
        super().__init__(free_port(), durable=False)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def db_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'specwatch.db'}"
    return request.getfixturevalue("postgres").new_database()
