import pytest

from specwatch.monitor import server, worker
from tests.support.monitor import running_monitor
from tests.support.postgres import db_url, postgres  # noqa: F401 (fixtures)


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    """Monitors in this process checkpoint ten times a second, so that tests wait less."""
    monkeypatch.setattr(worker, "TICK_S", 0.1)
    monkeypatch.setattr(worker, "_CHECKPOINT_SHARE", 1)
    monkeypatch.setattr(server, "TICK_S", 0.1)


@pytest.fixture
def sqlite_url(tmp_path):
    """For what does not depend on the kind of database."""
    return f"sqlite:///{tmp_path / 'specwatch.db'}"


@pytest.fixture
def monitor(db_url):  # noqa: F811
    with running_monitor(db_url) as client:
        yield client
