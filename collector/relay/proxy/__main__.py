"""Started by the collector, with descriptors: the listening socket, its own end, and a tally."""

import contextlib
import gc
import resource
import signal
import socket
import sys

import uvloop

from specwatch.collector.relay.proxy.logs import logging_aside
from specwatch.collector.relay.proxy.server import Proxy


def main(listener_fd: str, collector_fd: str, tally_fd: str | None = None) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    _raise_file_limit()
    gc.freeze()
    listener, collector = (socket.socket(fileno=int(fd)) for fd in (listener_fd, collector_fd))
    uvloop.run(Proxy(int(tally_fd) if tally_fd else None).run(listener, collector))


def _raise_file_limit() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


if __name__ == "__main__":
    with logging_aside():
        main(*sys.argv[1:])
