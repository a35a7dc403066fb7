"""The parts of HTTP messages: which headers are passed on, framing, and the relay's own answers."""

from collections.abc import Callable
from http import HTTPStatus

import msgspec

Send = Callable[[bytes], None]

MAX_HEAD_BYTES = 64 * 2**10
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
CHUNKED = b"transfer-encoding: chunked\r\n"
CLOSE = b"connection: close\r\n"

# Framing is among them because the relay always writes its own, whatever `Connection` names.
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authenticate proxy-authorization te upgrade "
    b"transfer-encoding content-length".split()
)


class Headers:
    """Header lines in their order and spelling, with look-up by lower-case name."""

    __slots__ = ("_lines", "_values", "get", "size")

    def __init__(self) -> None:
        self._lines: list[tuple[bytes, bytes]] = []
        self._values: dict[bytes, bytes] = {}
        self.get = self._values.get
        self.size = 0

    def add(self, name: bytes, value: bytes) -> None:
        key, line = name.lower(), b"%b: %b\r\n" % (name, value)
        self._lines.append((key, line))
        self.size += len(line)
        value = value.rstrip()
        self._values[key] = self._values[key] + b", " + value if key in self._values else value

    def replace(self, key: bytes, value: bytes | None) -> None:
        if self._values.pop(key, None) is not None:
            self._lines = [line for line in self._lines if line[0] != key]
        if value is not None:
            self.add(key, value)

    def tokens(self, key: bytes) -> list[bytes]:
        value = self.get(key)
        return [token.strip() for token in value.lower().split(b",")] if value else []

    def verbatim(self) -> bytes:
        return b"".join([line for _, line in self._lines])

    def end_to_end(self) -> bytes:
        dropped = _HOP_BY_HOP.union(self.tokens(b"connection"))
        return b"".join([line for key, line in self._lines if key not in dropped])


class RequestHead(msgspec.Struct):
    address: str
    """The client's."""
    method: bytes = b""
    target: bytes = b""
    headers: Headers = msgspec.field(default_factory=Headers)
    http_1_0: bool = False
    keep_alive: bool = False
    length: int | None = None
    chunked: bool = False
    upgrade: bytes | None = None


class ProxyError(Exception):
    """An error that the relay answers itself, in the shape of OpenAI's."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def response(self, *, close: bool, with_body: bool = True) -> bytes:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": str(self), "type": kind, "param": None, "code": self.code}
        body = msgspec.json.encode({"error": error})
        return b"HTTP/1.1 %d %b\r\ncontent-type: application/json\r\n%b%b\r\n%b" % (
            self.status,
            HTTPStatus(self.status).phrase.encode(),
            content_length(len(body)),
            CLOSE if close else b"",
            body if with_body else b"",
        )


def content_length(length: int) -> bytes:
    return b"content-length: %d\r\n" % length


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def discard(data: bytes) -> None:
    pass


def upgrade_to(protocol: bytes) -> bytes:
    return b"connection: upgrade\r\nupgrade: %b\r\n" % protocol
