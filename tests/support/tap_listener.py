"""The collector's end of the tap's socket, keeping every message for a test to look at."""

import contextlib
import socket
import tempfile
import threading
from pathlib import Path

from specwatch.tap_messages import FRAME_HEADER, Hello, Pulse, decode_message
from tests.support.processes import wait_until


class TapListener(contextlib.AbstractContextManager):
    """It reads only while `reading` is set."""

    def __init__(self, path):
        self.messages = []
        self.reading = threading.Event()
        self.reading.set()
        self._path = Path(path)
        self._path.unlink(missing_ok=True)
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(str(path))
        self._server.listen()
        self._connections = []
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def hellos(self):
        return [message for message in self.messages if isinstance(message, Hello)]

    @property
    def pulses(self):
        return [message for message in self.messages if isinstance(message, Pulse)]

    @property
    def finished(self):
        return [request for pulse in self.pulses for request in pulse.finished]

    def wait_for_finished(self, count):
        wait_until(lambda: len(self.finished) >= count, f"{count} finished requests")
        return self.finished

    def wait_for_pulse(self, condition=lambda pulse: True):
        """Return the first pulse from now on that meets the condition."""
        seen = len(self.pulses)
        return wait_until(lambda: next(filter(condition, self.pulses[seen:]), None), "a pulse")

    def __exit__(self, *exception):
        self._path.unlink(missing_ok=True)
        for each in (self._server, *self._connections):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        self.reading.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._server.accept()
                self._connections.append(connection)
                threading.Thread(target=self._read, args=(connection,), daemon=True).start()

    def _read(self, connection):
        with contextlib.suppress(OSError), connection.makefile("rb") as stream:
            while self.reading.wait() and (header := stream.read(FRAME_HEADER.size)):
                (size,) = FRAME_HEADER.unpack(header)
                body = stream.read(size)
                if len(body) == size:
                    self.messages.append(decode_message(body))


@contextlib.contextmanager
def socket_path():
    """pytest's own folders can be too deep for the path of a Unix socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "tap.sock"
