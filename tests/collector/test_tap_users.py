"""Who may be at each end of the tap's socket, with real users, mounts and PID namespaces."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import ROOT, wait_until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
COLLECTOR, ENGINE, STRANGER, SHARED_GROUP = 61001, 61002, 61003, 61010
EMPTY_DIR = "pods/1/volumes/kubernetes.io~empty-dir/tap"
CONTAINER = ("unshare", "--mount", "--pid", "--fork", "--kill-child")


@pytest.fixture
def machine():
    """A root folder with /tmp and /run."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        root.chmod(0o755)
        make(root / "tmp", 0o1777)
        make(root / "run", 0o755)
        yield root


def make(folder, mode, owner=0, group=0):
    folder.mkdir(parents=True)
    os.chown(folder, owner, group)
    folder.chmod(mode)
    return folder


@pytest.fixture
def start(processes):
    """Returns a function that waits for words in the process's log, and returns the log."""
    children = []

    def start(role, path, uid, *, group=None, peer_uid="", mount=()):
        name = f"{role}-{uid}"
        command = [sys.executable, "-um", "tests.support.tap_ends", role, path, uid, group or uid]
        if mount:
            script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
            command = [*CONTAINER, "sh", "-c", script, "sh", *mount, *command]
        env = {"SPECWATCH_TAP_PEER_UID": peer_uid}
        children.append(child := processes.start(name, *command, env=env, cwd=ROOT))

        def says(words):
            wait_until(lambda: words in processes.log(name) or child.poll(), repr(words), 20)
            assert child.poll() is None, processes.log(name)
            return processes.log(name)

        if role != "engine":
            says("started")
        return says

    yield start
    for child in children:
        child.kill()  # the first process of a PID namespace ignores SIGTERM


@pytest.fixture
def containers():
    if not shutil.which("unshare") or subprocess.run([*CONTAINER, "true"]).returncode:
        pytest.skip("needs the right to make namespaces")


@pytest.mark.slow
def test_only_the_collectors_own_user_gets_in_by_default(machine, start):
    path = machine / "tmp/specwatch/tap.sock"
    collector = start("collector", path, COLLECTOR)
    assert [each.stat().st_mode & 0o777 for each in (path.parent, path)] == [0o700, 0o600]

    stranger = start("engine", path, STRANGER)
    assert f"SPECWATCH_TAP_PEER_UID={STRANGER} for the collector" in stranger("Permission denied")
    assert "a request" not in collector("started")
    start("engine", path, COLLECTOR)
    collector("a request")


@pytest.mark.parametrize("uid", [ENGINE, 0])
def test_a_stranger_who_listens_there_first_gets_not_one_byte(machine, start, uid):
    path = machine / "tmp/specwatch/tap.sock"
    stranger = start("listener", path, STRANGER, group=SHARED_GROUP)
    os.chown(path.parent, STRANGER, SHARED_GROUP)
    engine = start("engine", path, uid, group=SHARED_GROUP)

    assert set(stranger("bytes\ngot").splitlines()[:-1]) == {"started", "got 0 bytes"}
    assert f"SPECWATCH_TAP_PEER_UID={STRANGER} for the engine" in engine("Serving is unaffected")


@pytest.mark.slow
def test_two_users_who_name_each_other_are_heard_and_a_third_is_not(machine, start):
    path = machine / "tmp/specwatch/tap.sock"
    collector = start("collector", path, COLLECTOR, peer_uid=ENGINE)

    start("engine", path, STRANGER, peer_uid=COLLECTOR)
    assert "a request" not in collector(f"SPECWATCH_TAP_PEER_UID={STRANGER} for the collector")
    start("engine", path, ENGINE, peer_uid=COLLECTOR)
    assert collector("a request").count("refused") == 1


@pytest.mark.slow
def test_two_users_may_share_a_folder_through_its_group(machine, start):
    path = make(machine / "run/specwatch", 0o770, group=SHARED_GROUP) / "tap.sock"
    collector = start("collector", path, COLLECTOR, group=SHARED_GROUP)

    start("engine", path, STRANGER)("Permission denied")
    start("engine", path, ENGINE, group=SHARED_GROUP)
    collector("a request")


@pytest.mark.parametrize(
    ("source", "mode", "owner", "group", "name", "engine"),
    [
        pytest.param(EMPTY_DIR, 0o777, 0, None, "tap.sock", ENGINE, id="an emptyDir"),
        pytest.param(EMPTY_DIR, 0o2777, 0, SHARED_GROUP, "a/b/tap.sock", ENGINE, id="an fsGroup"),
        pytest.param(EMPTY_DIR, 0o777, 0, None, "tap.sock", 0, id="an engine that is root"),
        pytest.param("volumes/tap/_data", 0o755, COLLECTOR, None, "tap.sock", ENGINE, id="Docker"),
    ],
)
def test_containers_of_different_users_that_share_a_volume_need_no_setting(
    machine, start, containers, source, mode, owner, group, name, engine
):
    volume = make(make(machine / "node", 0o700) / source, mode, owner, group or 0)
    mount = (volume, make(machine / "run/specwatch", 0o755))
    collector = start("collector", mount[1] / name, COLLECTOR, group=group, mount=mount)

    start("engine", mount[1] / name, engine, group=group, mount=mount)
    collector("a request")


def test_an_open_folder_of_the_host_is_no_such_volume(machine, start, containers):
    stranger = start("listener", machine / "tmp/tap.sock", STRANGER)
    mount = (machine / "tmp", make(machine / "run/specwatch", 0o755))

    start("engine", mount[1] / "tap.sock", ENGINE, mount=mount)
    assert set(stranger("bytes\ngot").splitlines()[:-1]) == {"started", "got 0 bytes"}
