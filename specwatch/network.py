"""Addresses and URLs as users give them, and the sockets that servers listen on."""

import ipaddress
import socket
from typing import NamedTuple
from urllib.parse import urlsplit, urlunsplit

from specwatch.errors import BadInput

COLLECTOR_ADMIN = "127.0.0.1:8101"
MONITOR_ADMIN = "127.0.0.1:8102"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        """Where this machine reaches a server that listens here."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{Address(host, self.port)}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"


def parse_address(text: str, setting: str) -> Address:
    """Read HOST:PORT. Without a host it is loopback."""
    host, _, port = text.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 2**16) or "/" in host:
        raise BadInput(f"{setting}: expected HOST:PORT, such as {MONITOR_ADMIN}, not {text!r}")
    return Address(host.strip("[]") or "127.0.0.1", int(port))


def listen_on(address: Address, setting: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise BadInput(f"{setting}: cannot listen on {address}: {cause}") from None


def bound_address(listener: socket.socket) -> Address:
    return Address(*listener.getsockname()[:2])


def parse_url(text: str, setting: str) -> str:
    """Return a server's base URL, without a closing slash. The scheme defaults to http."""
    text = text.strip()
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or any(character.isspace() for character in text):
        raise BadInput(f"{setting}: expected a URL such as http://127.0.0.1:8000")
    return urlunsplit((parts.scheme, parts.netloc, parts.path.rstrip("/"), "", ""))


def parse_engine_url(text: str, setting: str) -> str:
    """Like `parse_url`, and it takes the `/v1` that OpenAI clients put at the end."""
    return parse_url(text, setting).removesuffix("/v1")


def without_credentials(url: str) -> str:
    """The URL as it may stand in a log or a message."""
    parts = urlsplit(url)
    return urlunsplit(parts._replace(netloc=parts.netloc.rpartition("@")[2]))
