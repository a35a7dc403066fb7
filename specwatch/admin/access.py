"""Who may call what on an admin port."""

import base64
import functools
import hmac
from collections.abc import Iterable
from typing import Literal
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from specwatch.errors import BadInput
from specwatch.network import TOKEN_HEADER, Address
from specwatch.settings.model import Settings

AccessRole = Literal["ingest", "read", "admin"]
ALL_ROLES: tuple[AccessRole, ...] = ("ingest", "read", "admin")
_Headers = dict[str, str]
_FOREIGN = "a page on another site may not change anything"


class Access:
    """Each token opens only its own role's routes. A role without a token is open."""

    def __init__(self, settings: Settings, address: Address, roles: Iterable[AccessRole]) -> None:
        """`roles` are those that this port has routes for."""
        self._tokens: dict[AccessRole, str | None] = {
            "ingest": settings.ingest_token,
            "read": settings.read_token,
            "admin": settings.admin_token,
        }
        self._local_only = address.is_loopback and not settings.allow_open_admin
        missing = [f"SPECWATCH_{role.upper()}_TOKEN" for role in roles if not self._tokens[role]]
        if missing and not address.is_loopback and not settings.allow_open_admin:
            raise BadInput(
                f"the admin port {address} is beyond loopback, so it needs tokens: "
                f"set {', '.join(missing)}, or pass --allow-open-admin"
            )

    def check(self, request: Request, role: AccessRole) -> None:
        """Raise HTTPException unless the request may act in this role."""
        headers = _headers(request)
        if request.method not in ("GET", "HEAD") and _is_cross_site(headers):
            raise HTTPException(403, _FOREIGN)
        self._check_token(headers, role)

    def needs_token(self, role: AccessRole) -> bool:
        return bool(self._tokens[role])

    def check_form_origin(self, request: Request) -> None:
        """Raise HTTPException unless a reader sent this form from one of this port's own pages.

        Over plain HTTP a browser sends only `Origin`, which a proxy's `Host` need not match. That
        is no matter where the form must hold the admin token, which no other site knows.
        """
        headers = _headers(request)
        if "sec-fetch-site" in headers or not self.needs_token("admin"):
            is_unsaid = "sec-fetch-site" not in headers and "origin" not in headers
            if is_unsaid or _is_cross_site(headers):
                hint = "; if a proxy is why, have it pass the Host header on, or set admin_token"
                raise HTTPException(403, _FOREIGN + hint * ("sec-fetch-site" not in headers))
        self._check_token(headers, "read")

    def check_form_token(self, request: Request, typed: str) -> None:
        """Only what was typed counts: a browser adds cached credentials to a forged form too."""
        if not (token := self._tokens["admin"]):
            self._check_token(_headers(request), "admin")
        elif not hmac.compare_digest(typed.strip().encode(), token.encode()):
            raise HTTPException(403, "that is not the admin token")

    def _check_token(self, headers: _Headers, role: AccessRole) -> None:
        if token := self._tokens[role]:
            if not hmac.compare_digest(_offered_token(headers), token.encode()):
                # Basic makes a browser ask for the token, as the password of any user name.
                scheme = 'Basic realm="Specwatch"' if role == "read" else "Bearer"
                raise HTTPException(401, f"needs the {role} token", {"WWW-Authenticate": scheme})
        elif self._local_only and not _names_loopback(headers.get("host", "localhost")):
            # Otherwise a site could point its own name at 127.0.0.1 and count as same-origin.
            raise HTTPException(403, f"reach this port as localhost, or set {role}_token")


def _headers(request: Request) -> _Headers:
    """The first of each name. `request.headers` would search them all for each one asked for."""
    return {
        name.decode("latin-1"): value.decode("latin-1")
        for name, value in request.scope["headers"][::-1]
    }


def _offered_token(headers: _Headers) -> bytes:
    if token := headers.get(TOKEN_HEADER.lower()):
        return token.strip().encode("latin-1")
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip().encode("latin-1")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            pass
    return b""


def _is_cross_site(headers: _Headers) -> bool:
    """Browsers set these headers and pages cannot; other clients send neither."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


@functools.lru_cache(maxsize=16)
def _names_loopback(host_header: str) -> bool:
    try:
        host = urlsplit(f"//{host_header}").hostname
    except ValueError:
        return False
    return Address(host or "", 0).is_loopback
