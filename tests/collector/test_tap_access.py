"""The rule for trusted users, on mount tables as container runtimes write them."""

import os
from pathlib import Path

import pytest

from specwatch import tap_access
from specwatch.tap_access import trusted_peers

STRANGER = 61003
EMPTY_DIR = "/var/lib/kubelet/pods/1/volumes/kubernetes.io~empty-dir/tap"


@pytest.fixture
def mount(tmp_path, monkeypatch):
    def mount(source, point):
        escaped = str(point).replace(" ", r"\040")
        table = tmp_path / "mountinfo"
        table.write_text(f"1 0 8:1 / / rw - ext4 a rw\n2 1 8:1 {source} {escaped} rw - ext4 a rw\n")
        monkeypatch.setattr(tap_access, "MOUNT_TABLE", table)

    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return mount


def make(folder, mode):
    folder.mkdir()
    folder.chmod(mode)
    return folder


@pytest.mark.parametrize(
    ("source", "in_a_pod", "shared"),
    [
        pytest.param(EMPTY_DIR, True, True, id="an emptyDir"),
        pytest.param("/", True, True, id="an emptyDir in memory"),
        pytest.param("/var/lib/docker/volumes/tap/_data", False, True, id="a Docker volume"),
        pytest.param("/srv/specwatch", True, False, id="a hostPath"),
        pytest.param("/", False, False, id="a scratch disk of a host"),
    ],
)
def test_an_open_folder_is_shared_only_if_it_is_a_volume(
    tmp_path, mount, monkeypatch, source, in_a_pod, shared
):
    mount(source, folder := make(tmp_path / "the tap", 0o1777))
    if in_a_pod:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert (STRANGER in trusted_peers(folder, None)) == shared


@pytest.mark.parametrize(
    ("mode", "shared"), [(0o770, True), (0o2770, True), (0o750, False), (0o775, False)]
)
def test_a_folder_is_shared_with_a_group_that_alone_may_write_to_it(tmp_path, mode, shared):
    assert (STRANGER in trusted_peers(make(tmp_path / "tap", mode), None)) == shared


@pytest.mark.parametrize(("mode", "shared"), [(0o755, True), (0o777, False)])
def test_a_link_to_a_volume_counts_unless_anyone_could_swap_it(tmp_path, mount, mode, shared):
    mount(EMPTY_DIR, volume := make(tmp_path / "volume", 0o777))
    (link := make(tmp_path / "links", mode) / "tap").symlink_to(volume)
    assert (STRANGER in trusted_peers(link, None)) == shared


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
@pytest.mark.parametrize(("mode", "trusted"), [(0o755, True), (0o1777, False)])
def test_a_folders_owner_counts_unless_anyone_could_have_made_it(tmp_path, mode, trusted):
    os.chown(folder := make(make(tmp_path / "above", mode) / "tap", 0o755), STRANGER, 0)
    (link := tmp_path / "link").symlink_to(folder)
    assert {STRANGER in trusted_peers(each, None) for each in (folder, link)} == {trusted}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_volume_of_the_other_user_may_be_mounted_under_tmp(tmp_path, mount):
    os.chown(volume := make(make(tmp_path / "tmp", 0o1777) / "tap", 0o755), STRANGER, 0)
    mount("/var/lib/docker/volumes/tap/_data", volume)
    assert STRANGER in trusted_peers(volume, None)


@pytest.mark.parametrize(("source", "shared"), [(EMPTY_DIR, True), ("/", False)])
def test_a_pods_tmp_is_shared_only_if_it_is_surely_an_empty_dir(mount, monkeypatch, source, shared):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    mount(source, folder := Path("/tmp").resolve())
    assert (STRANGER in trusted_peers(folder, None)) == shared
