"""Addresses and URLs as users give them, and the sockets that servers listen on."""

import base64
import ipaddress
import re
import socket
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes, urlsplit, urlunsplit

from specwatch.errors import BadInput

COLLECTOR_ADMIN = "127.0.0.1:8101"
MONITOR_ADMIN = "127.0.0.1:8102"
TOKEN_HEADER = "X-Specwatch-Token"
_CREDENTIALS = re.compile(r"(?<=://)\S*@|[^\s'\"(:/]++:(?!//)\S*@")
_PLACEHOLDERS = ("USER@", "USER:PASSWORD@")
_SECRET_VALUE = re.compile(r"(?i)(password|passwd|pwd|token|secret|key)=\S+")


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
    if not (port.isascii() and port.isdigit() and int(port) < 2**16) or set(host) & set("/@"):
        given = without_credentials(text)
        raise BadInput(f"{setting}: expected HOST:PORT, such as {MONITOR_ADMIN}, not {given!r}")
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
    if re.search("[/?#].*@", text.split("://", 1)[-1]):
        # The start of the password would be taken for the host, and so be looked up and logged.
        raise BadInput(
            f"{setting}: expected a URL such as http://USER:PASSWORD@HOST; in a password write "
            "/ as %2F, ? as %3F and # as %23, and in a path write @ as %40"
        )
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or any(character.isspace() for character in text):
        raise BadInput(f"{setting}: expected a URL such as http://127.0.0.1:8000")
    credentials, at, host = parts.netloc.rpartition("@")
    netloc = quote(credentials, safe="%:", errors="surrogateescape") + at + host
    return urlunsplit((parts.scheme, netloc, parts.path.rstrip("/"), "", ""))


def parse_engine_url(text: str, setting: str) -> str:
    """Like `parse_url`, and it takes the `/v1` that OpenAI clients put at the end."""
    return parse_url(text, setting).removesuffix("/v1")


def without_credentials(url: str) -> str:
    """The URL as it may stand in a log or a message, even if it is malformed."""
    scheme = found[0] if (found := re.match(r"\w+://", url)) else ""
    address = re.split(r"\?[\w-]+=", url.removeprefix(scheme))[0]
    return scheme + re.split("[?#]", address.rpartition("@")[2])[0]


def access_headers(url: str, token: str | None) -> dict[str, str]:
    """For a monitor. Credentials in its URL are for a proxy before it, and take `Authorization`."""
    credentials, at, _ = urlsplit(url).netloc.rpartition("@")
    if not at:
        return {"Authorization": f"Bearer {token}"} if token else {}
    user, _, password = credentials.partition(":")
    basic = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
    return {"Authorization": f"Basic {basic}"} | ({TOKEN_HEADER: token} if token else {})


def without_secrets(message: str) -> str:
    """For a message that may quote what a user typed in the wrong place.

    >>> without_secrets("extra arguments (password=x1 postgresql://me:x/2@db/a)")
    'extra arguments (password=*** postgresql://***@db/a)'
    """
    message = _SECRET_VALUE.sub(r"\1=***", message)
    return _CREDENTIALS.sub(
        lambda found: found[0] if found[0] in _PLACEHOLDERS else "***@", message
    )
