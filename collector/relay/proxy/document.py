"""Keep a copy of a response that is one JSON document, for the collector to read."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from specwatch.collector.relay.events import UNREADABLE, decode_fields
from specwatch.collector.relay.messages import Ended

if TYPE_CHECKING:
    from specwatch.collector.relay.proxy.observation import Observation


class DocumentReader:
    finished = False

    def __init__(self, observation: "Observation", send: Callable[[bytes], None]) -> None:
        self._send = send
        self._hidden_keys = observation.asked.response_keys
        self.edits = bool(self._hidden_keys)
        self._room = observation.config.limits.max_read_mb * 2**20
        self._pieces: list[bytes] = []

    def feed(self, piece: bytes) -> None:
        self._room -= len(piece)
        if self._room < 0:
            self._send(b"".join((*self._pieces, piece)) if self.edits else piece)
            self._pieces.clear()
            return
        self._pieces.append(piece)
        if not self.edits:
            self._send(piece)

    def flush(self) -> None:
        if self.edits and self._pieces:
            self._send(_without(b"".join(self._pieces), self._hidden_keys))

    def describe(self, ended: Ended) -> None:
        if self._room < 0:
            ended.unobserved = "too_large"
        elif ended.outcome == "ok":
            ended.documents = [b"".join(self._pieces)]


def _without(document: bytes, keys: tuple[str, ...]) -> bytes:
    try:
        fields = decode_fields(document)
    except UNREADABLE:
        return document
    for key in fields.keys() & keys:
        before, _, after = document.rpartition(b',"%b":%b' % (key.encode(), bytes(fields[key])))
        document = before + after
    return document
