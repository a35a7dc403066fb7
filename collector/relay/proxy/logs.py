"""Log from a thread. A full pipe, which is one way for a collector to hang, then stops nothing."""

import contextlib
import logging
import queue
import time
from collections.abc import Iterator
from logging.handlers import QueueHandler, QueueListener

_WAITING_LINES = 1000


@contextlib.contextmanager
def logging_aside() -> Iterator[None]:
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
