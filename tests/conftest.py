import gc
import os

import pytest
from hypothesis import settings

from tests.faults.summary import summarize
from tests.support import processes as process_support
from tests.support.sglang import sglang  # noqa: F401
from tests.support.vllm import vllm  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated_settings(monkeypatch, tmp_path):
    """No test reads the developer's settings or writes to their state folder."""
    for name in list(os.environ):
        if name.startswith(("SPECWATCH_", "OTEL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("SPECWATCH_CONFIG", os.devnull)


@pytest.fixture
def processes(tmp_path):
    with process_support.Processes(tmp_path) as started:
        yield started


@pytest.fixture
def cli(capsys):
    """Run a command in this process; return its exit status, standard output and error."""
    from specwatch.cli.main import main

    def run(*argv):
        status = main([str(argument) for argument in argv])
        return status, *capsys.readouterr()

    return run


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all modules and tests again


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    process_support.current_markers = {marker.name for marker in item.iter_markers()}


def pytest_terminal_summary(terminalreporter):
    outcomes = (terminalreporter.stats.get(outcome, []) for outcome in ("passed", "failed"))
    for line in summarize([report for reports in outcomes for report in reports]):
        terminalreporter.write_line(line)


def pytest_make_parametrize_id(val, argname):
    """Gzipped bytes hold the time, and parallel workers must all give a test the same name."""
    return argname if isinstance(val, bytes) else None
