"""Started by the collector, with descriptors: the listening socket, its own end, and a counter."""

import contextlib
import gc
import logging
import queue
import resource
import signal
import socket
import sys
import time
from collections.abc import Iterator
from logging.handlers import QueueHandler, QueueListener

import uvloop

from specwatch.collector.relay.proxy.server import Proxy

_WAITING_LINES = 1000


def main(listener_fd: str, collector_fd: str, counter_fd: str | None = None) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    _raise_file_limit()
    gc.freeze()
    listener, collector = (socket.socket(fileno=int(fd)) for fd in (listener_fd, collector_fd))
    uvloop.run(Proxy(int(counter_fd) if counter_fd else None).run(listener, collector))


def _raise_file_limit() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


@contextlib.contextmanager
def _logging_from_a_thread() -> Iterator[None]:
    """A full pipe, which is one way for a collector to hang, then stops nothing."""
    logging.raiseExceptions = False  # a line that finds no room is dropped without a word
    logging.Formatter.converter = time.gmtime
    lines: queue.Queue[logging.LogRecord] = queue.Queue(_WAITING_LINES)
    logging.basicConfig(
        format="%(asctime)s %(levelname)s %(message)s",
        datefmt="%Y-%m-%dT%H:%M:%SZ",
        handlers=[QueueHandler(lines)],
    )
    logging.getLogger("specwatch").setLevel(logging.INFO)
    writer = QueueListener(lines, logging.StreamHandler())
    writer.start()
    try:
        yield
    finally:
        with contextlib.suppress(queue.Full):
            writer.stop()


if __name__ == "__main__":
    with _logging_from_a_thread():
        main(*sys.argv[1:])
