"""The collector's end of the tap's socket: getting it, keeping it, and who is let in.

Collectors may overlap on one path. The one that listens keeps the socket, and the next takes over
once nobody answers there.
"""

import asyncio
import contextlib
import errno
import fcntl
import logging
import os
import socket
import stat
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from pathlib import Path

from specwatch.collector.tasks import in_background
from specwatch.errors import BadInput
from specwatch.tap_access import how_to_trust, peer_uid, trusted_peers
from specwatch.tap_messages import PULSE_INTERVAL_S

log = logging.getLogger(__name__)
WARNING_INTERVAL_S = 60.0

Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Coroutine[None, None, None]]


class _InUse(OSError):
    def __init__(self) -> None:
        super().__init__("another process listens there; this collector takes over when it ends")


class TapSocket:
    def __init__(
        self, path: Path, named_uid: int | None, serve: Serve, on_in_use: Callable[[], None]
    ) -> None:
        self._path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own can raise)
        self._named_uid, self._serve, self._on_in_use = named_uid, serve, on_in_use
        self._listener: socket.socket | None = None
        self._file: os.stat_result | None = None
        self._serving: set[asyncio.Task[None]] = set()
        self._quiet_until: dict[str, float] = {}

    @contextlib.asynccontextmanager
    async def listening(self, *, required: bool) -> AsyncIterator[None]:
        """Listen whenever that is possible. If `required`, an unusable path is bad input."""
        try:
            self._listen()
        except (OSError, ValueError) as error:
            if required and not isinstance(error, _InUse):
                raise BadInput(f"--tap: {self._describe(error)}") from None
        try:
            async with in_background("the tap's socket", self._keep_listening):
                yield
        finally:
            self._release()

    async def _keep_listening(self) -> None:
        while True:
            if not self._owns_path():
                self._release()
                try:
                    self._listen()
                except (OSError, ValueError) as error:
                    if isinstance(error, _InUse):
                        self._on_in_use()
                    self._warn("listen", f"no tap can connect for now: {self._describe(error)}")
            await asyncio.sleep(PULSE_INTERVAL_S)

    def _listen(self) -> None:
        folder = self._path.parent
        self._make_folder(folder)
        shared = trusted_peers(folder, self._named_uid).has_other_users
        with _locked(folder), contextlib.ExitStack() as on_failure:
            _remove_if_dead(self._path)
            listener = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(self._path))
            _set_mode(self._path, stat.S_IFSOCK, 0o666 if shared else 0o600)
            listener.listen()
            listener.setblocking(False)
            self._file, self._listener = self._path.lstat(), listener
            on_failure.pop_all()
        asyncio.get_running_loop().add_reader(listener, self._accept, listener)
        log.info("waiting for the tap: start the engine with SPECWATCH_TAP=%s", self._path)

    def _make_folder(self, folder: Path) -> None:
        for step in (*reversed(folder.parents), folder):
            if not step.is_dir():
                step.mkdir(0o700, exist_ok=True)
                if trusted_peers(step, self._named_uid).has_other_users:
                    _set_mode(step, stat.S_IFDIR, 0o755)

    def _owns_path(self) -> bool:
        try:
            return self._file is not None and os.path.samestat(self._file, self._path.lstat())
        except OSError:
            return False

    def _release(self) -> None:
        """The file goes first: as long as we listen, no other collector replaces it."""
        if self._owns_path():
            with contextlib.suppress(OSError):
                self._path.unlink()
        if self._listener:
            asyncio.get_running_loop().remove_reader(self._listener)
            self._listener.close()
        self._listener = self._file = None

    def _accept(self, listener: socket.socket) -> None:
        try:
            connection, _ = listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError as error:  # such as no descriptor left, which would wake us without end
            self._warn("listen", f"no tap can connect for now: {self._describe(error)}")
            self._release()
            return
        task = asyncio.create_task(self._admit(connection))
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)

    async def _admit(self, connection: socket.socket) -> None:
        with contextlib.closing(connection), contextlib.suppress(OSError):
            uid = peer_uid(connection)
            if uid != os.geteuid() and uid not in trusted_peers(self._path.parent, self._named_uid):
                advice = f"If that is the engine, {how_to_trust(uid, 'collector')}"
                self._warn("refusal", f"refused user {uid} at {self._path}. {advice}")
                return
            handed_over = socket.socket(fileno=connection.detach())
            await self._serve(*await asyncio.open_unix_connection(sock=handed_over))

    def _describe(self, error: Exception) -> str:
        cause = getattr(error, "strerror", None) or error
        advice = "" if isinstance(error, _InUse) else "; mend that, or name another path"
        return f"cannot listen on {self._path}: {cause}{advice}"

    def _warn(self, topic: str, message: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until.get(topic, 0):
            self._quiet_until[topic] = now + WARNING_INTERVAL_S
            log.warning("%s", message)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """A socket that is bound but does not listen yet looks dead, so collectors take turns."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _InUse from None
        yield
    finally:
        os.close(descriptor)


def _remove_if_dead(path: Path) -> None:
    try:
        if not stat.S_ISSOCK(path.lstat().st_mode):
            raise OSError("it exists and is not a socket")
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            probe.connect(str(path))
    except FileNotFoundError:
        return
    except ConnectionRefusedError:
        path.unlink(missing_ok=True)
        return
    except BlockingIOError:  # it lives, but accepts nothing
        pass
    raise _InUse


def _set_mode(path: Path, kind: int, mode: int) -> None:
    """By descriptor, since whoever may write to the folder could put a link in its place."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        status = os.fstat(descriptor)
        if stat.S_IFMT(status.st_mode) != kind:
            raise OSError(errno.EEXIST, "it was replaced by another file")
        Path(f"/proc/self/fd/{descriptor}").chmod(mode)
    finally:
        os.close(descriptor)
