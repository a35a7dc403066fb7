"""What all pages share: their layout, headers and assets, and the page of an error.

It imports little, since it also answers for a monitor that cannot start.
"""

import zlib
from collections.abc import Mapping
from importlib import resources

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from specwatch.monitor.web.commands import Commands, url_of
from specwatch.monitor.web.templating import templates
from specwatch.monitor.wording import sentence

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "script-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, a form's own Origin would be null
    "Cache-Control": "no-store",
}
_ASSETS = {
    name: ((resources.files(__package__) / "assets" / name).read_bytes(), media_type)
    for name, media_type in {
        "style.css": "text/css",
        "icon.svg": "image/svg+xml",
        "page.js": "text/javascript",
    }.items()
}
_ASSETS_MARK = zlib.crc32(b"".join(content for content, _ in _ASSETS.values()))
_HEADINGS = {
    401: "The read token is needed",
    403: "Not allowed",
    404: "No such page",
    405: "This page does not take that method",
    409: "There is too little data",
    500: "The monitor has a fault",
    503: "The monitor is blind",
}


class Frame:
    def __init__(self, monitor_url: str | None = None) -> None:
        """Without `monitor_url`, commands name the address by which each reader came."""
        self._monitor_url = monitor_url

    def commands(self, request: Request, *subject: str | None) -> Commands:
        return Commands(self._monitor_url or url_of(request), *subject)

    def values(self, request: Request) -> dict[str, object]:
        """For any template. Links are relative to `root`, so they work under a proxy's path."""
        return {
            "root": "../" * (request.scope["raw_path"].count(b"/") - 1) or "./",
            "guessed_url": None if self._monitor_url else url_of(request),
            "commands": self.commands(request),
            "assets_mark": _ASSETS_MARK,
        }

    def render(
        self, request: Request, template: str, code: int = 200, **values: object
    ) -> Response:
        page = templates.get_template(template).render(self.values(request) | values)
        return HTMLResponse(page, code, HEADERS)

    def error(
        self, request: Request, status: int, message: str, headers: Mapping[str, str] | None
    ) -> Response:
        page = self.render(
            request,
            "error.html",
            status,
            heading=_HEADINGS.get(status, "That request cannot be used"),
            message=sentence(message),
            status=status,
            is_post=request.method == "POST",
        )
        page.headers.update(headers or {})
        return page


def asset(name: str) -> Response | None:
    if name not in _ASSETS:
        return None
    content, media_type = _ASSETS[name]
    return Response(content, 200, HEADERS | {"Cache-Control": "max-age=3600"}, media_type)
