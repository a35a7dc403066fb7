"""Start real servers on loopback, wait for them, and end them."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"
SPECWATCH = (sys.executable, "-m", "specwatch")
_given_ports = set()
current_markers = None
"""The names of the markers of the test that is running."""


def require(program, install):
    """Return a program's path. Without it the test skips, or fails in CI."""
    assert current_markers is None or "servers" in current_markers, (
        f"mark this test `servers`, or CI may run it before {Path(program).name} is installed"
    )
    if path := shutil.which(str(program), path=f"{os.environ['PATH']}:/usr/sbin"):
        return path
    return missing(Path(program).name, install)


def missing(what, install):
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    stop(f"needs {what}; install it with: {install}")


def free_port():
    """A port under the range from which the kernel gives clients theirs."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _given_ports:
                _given_ports.add(port)
                return port


def wait_until(condition, what, timeout_s=60):
    """Return the first true value of `condition()`. A refused connection counts as not yet."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if value := condition():
                return value
        time.sleep(0.05)
    raise AssertionError(f"waited {timeout_s} s for {what}")


def get(url):
    with urllib.request.urlopen(url, timeout=10) as response:
        return response.read().decode()


def metric(page, name, **labels):
    """Add up the matching samples of a /metrics page; None if there is none."""
    from prometheus_client.parser import text_string_to_metric_families

    lines = "".join(line for line in page.splitlines(keepends=True) if line.startswith(name))
    values = [
        sample.value
        for family in text_string_to_metric_families(lines)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


class Processes(contextlib.AbstractContextManager):
    """Child processes that log to `folder/NAME.log` and end with the test."""

    def __init__(self, folder):
        self.folder = folder
        self._children = []

    def start(self, name, *command, env=None, ready=None, timeout_s=90, **popen):
        """`ready` is a URL that answers 200 once the process is up."""
        with (self.folder / f"{name}.log").open("ab") as log:
            child = subprocess.Popen(
                [str(word) for word in command],
                env=os.environ | {key: str(value) for key, value in (env or {}).items()},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **popen,
            )
        self._children.append(child)

        def is_ready():
            assert child.poll() is None, f"{name} exited:\n{self.log(name)[-3000:]}"
            return get(ready) is not None

        if ready:
            wait_until(is_ready, f"{name} to start", timeout_s)
        return child

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def __exit__(self, *exception):
        for child in reversed(self._children):
            child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(10)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
