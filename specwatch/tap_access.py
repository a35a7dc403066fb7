"""Which users may be at the other end of the tap's socket. Both ends apply the same rule.

Only user ids are compared, since containers do not see each other's processes.

This file runs inside the engine: it imports only the standard library.
"""

import os
import re
import socket
import stat
import struct
from dataclasses import dataclass
from pathlib import Path

PEER_UID_VARIABLE = "SPECWATCH_TAP_PEER_UID"
MOUNT_TABLE = Path("/proc/self/mountinfo")

_CREDENTIALS = struct.Struct("iII")  # struct ucred: process, user, group
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH
_VOLUME_SOURCE = re.compile(r"/kubernetes\.io~empty-dir/|/volumes/[^/]+/_data(/|$)")
_SYSTEM_MOUNTS = {"/", "/dev", "/dev/shm", "/run", "/tmp", "/var/tmp"}


@dataclass(frozen=True)
class Peers:
    uids: frozenset[int]
    anyone: bool = False
    """The folder itself keeps strangers out, so whoever reaches it was meant to."""

    def __contains__(self, uid: int) -> bool:
        return self.anyone or uid in self.uids

    @property
    def has_other_users(self) -> bool:
        return self.anyone or not self.uids <= {0, os.geteuid()}


def peer_uid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    uid: int = _CREDENTIALS.unpack(credentials)[1]
    return uid


def trusted_peers(folder: Path, named_uid: int | None) -> Peers:
    """Our own user, root and the named one; and those with whom `folder` was shared on purpose."""
    ours = frozenset({0, os.geteuid()} | ({named_uid} if named_uid is not None else set()))
    folder, mounts = folder.absolute(), _mounts()
    for step in (*reversed(folder.parents), folder):
        # The path is followed both as it is written and as its links lead.
        real = Path(os.path.realpath(step))
        volume = _volume_of(real, mounts)
        entrance = volume or real
        way = {step, entrance, *entrance.parents}
        if any(each != volume and _could_be_planted(each, ours) for each in way):
            return Peers(ours)
        if volume:
            return Peers(ours, anyone=True)
    status = folder.stat()
    for_its_group = status.st_mode & (stat.S_IWGRP | stat.S_IRWXO) == stat.S_IWGRP
    return Peers(ours | {status.st_uid}, anyone=for_its_group)


def how_to_trust(uid: int, side: str) -> str:
    return (
        f"set {PEER_UID_VARIABLE}={uid} for the {side}, or put the socket in a volume or a folder "
        "of mode 0770 that only engine and collector share"
    )


def _could_be_planted(path: Path, ours: frozenset[int]) -> bool:
    """In a folder like /tmp, whoever comes first owns the name."""
    mode = path.parent.stat().st_mode
    if not mode & _WRITABLE_BY_OTHERS:
        return False
    return not (mode & stat.S_ISVTX and path.lstat().st_uid in ours)


def _volume_of(path: Path, mounts: dict[str, str]) -> Path | None:
    """Where the volume that holds `path` is mounted, if only containers that mount it can reach it.

    An emptyDir has mode 0777, so its mode cannot tell it from a folder that is open to the host.
    """
    point = next((each for each in (path, *path.parents) if str(each) in mounts), None)
    if point is None:
        return None
    source = mounts[str(point)]
    # An emptyDir in memory is a whole file system, whose source has no name.
    whole = source == "/" and str(point) not in _SYSTEM_MOUNTS
    whole_in_a_pod = whole and "KUBERNETES_SERVICE_HOST" in os.environ
    return point if whole_in_a_pod or _VOLUME_SOURCE.search(source) else None


def _mounts() -> dict[str, str]:
    """By mount point, the folder that is mounted there, as its own file system names it."""
    try:
        rows = [line.split(b" ") for line in MOUNT_TABLE.read_bytes().splitlines()]
    except OSError:
        return {}
    return {_unescaped(row[4]): _unescaped(row[3]) for row in rows if len(row) > 4}


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), field))
