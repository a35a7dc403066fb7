"""The tap's end of the collector's socket. The replay engine speaks through it too."""

import logging
import os
import socket
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from specwatch.tap_access import PEER_UID_VARIABLE, how_to_trust, peer_uid, trusted_peers
from specwatch.tap_messages import Hello, Pulse, encode_frame

MAX_BACKLOG_BYTES = 8 * 2**20
WARNING_INTERVAL_S = 60.0

# vLLM prints only the loggers under its own. SGLang prints them all.
log = logging.getLogger("vllm.specwatch")


@dataclass(slots=True)
class _Frame:
    unsent: memoryview
    requests: int


class Sender:
    """Sends pulses without ever waiting or raising, from one thread at a time.

    A slow collector gets a bounded backlog. Past that, or with no collector, pulses are dropped
    and their finished requests counted. Every pulse is a new attempt to connect.
    """

    def __init__(self, path: str, hello: Hello) -> None:
        self.dropped_total = 0
        self._sent_total = 0
        self._path = os.path.expanduser(path)  # noqa: PTH111 (Path's own can raise)
        self.hello = hello
        self._socket: socket.socket | None = None
        self._backlog: deque[_Frame] = deque()
        self._backlog_bytes = 0
        self._quiet_until = 0.0

    @property
    def connected(self) -> bool:
        return self._socket is not None

    def introduce(self, hello: Hello) -> None:
        """Announce a new identity for the pulses that follow."""
        self.hello = hello
        if self.connected:
            self._enqueue(encode_frame(hello))

    def send(self, pulse: Pulse) -> None:
        """Send `pulse`, after adding this sender's counts to its totals."""
        was_connected, dropped_by_caller = self.connected, pulse.dropped_total
        self._attempt(pulse)
        if was_connected and not self.connected:  # The next collector may be listening already.
            self.dropped_total -= len(pulse.finished)
            pulse.dropped_total = dropped_by_caller
            self._attempt(pulse)

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None
        unsent = sum(frame.requests for frame in self._backlog)
        self._sent_total -= unsent
        self.dropped_total += unsent
        self._backlog.clear()
        self._backlog_bytes = 0

    def _attempt(self, pulse: Pulse) -> None:
        try:
            connection = self._socket or self._connect()
        except OSError as error:
            self.dropped_total += len(pulse.finished)
            self._warn(error.strerror or str(error))
            return
        pulse.sent_total = self._sent_total
        pulse.dropped_total += self.dropped_total
        frame = encode_frame(pulse)
        if self._backlog_bytes + len(frame) <= MAX_BACKLOG_BYTES:
            self._enqueue(frame, len(pulse.finished))
        else:
            self.dropped_total += len(pulse.finished)
            self._warn("it reads too slowly")
        self._flush(connection)

    def _connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            connection.setblocking(False)
            _connect_to_trusted(connection, self._path)
        except OSError:
            connection.close()
            raise
        self._socket = connection
        self._enqueue(encode_frame(self.hello))
        return connection

    def _enqueue(self, frame: bytes, requests: int = 0) -> None:
        self._backlog.append(_Frame(memoryview(frame), requests))
        self._backlog_bytes += len(frame)
        self._sent_total += requests

    def _flush(self, connection: socket.socket) -> None:
        try:
            while self._backlog:
                frame = self._backlog[0]
                sent = connection.send(frame.unsent, socket.MSG_NOSIGNAL)
                self._backlog_bytes -= sent
                frame.unsent = frame.unsent[sent:]
                if not frame.unsent:
                    self._backlog.popleft()
        except BlockingIOError:
            pass
        except OSError:
            self.close()

    def _warn(self, reason: str) -> None:
        now = time.monotonic()
        if now >= self._quiet_until:
            self._quiet_until = now + WARNING_INTERVAL_S
            log.warning(
                "Specwatch tap: cannot report to the collector at %s: %s. Serving is unaffected; "
                "%d requests have gone unreported so far.",
                self._path,
                reason,
                self.dropped_total,
            )


def _connect_to_trusted(connection: socket.socket, path: str) -> None:
    """Pulses hold token ids, so nothing is sent before the listener's user is known."""
    try:
        connection.connect(path)
    except PermissionError as error:
        advice = how_to_trust(os.geteuid(), "collector")
        raise OSError(f"{error.strerror}. To let this engine in, {advice}") from None
    uid, named = peer_uid(connection), os.environ.get(PEER_UID_VARIABLE, "").strip()
    named_uid = int(named) if named.isdecimal() else None
    if uid != os.geteuid() and uid not in trusted_peers(Path(path).parent, named_uid):
        raise OSError(
            f"user {uid} listens there, and is sent nothing. "
            f"If that is the collector, {how_to_trust(uid, 'engine')}"
        )
