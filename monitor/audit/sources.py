"""Where a command's questions go: straight to the store, or to a monitor."""

import contextlib
import http.client
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from specwatch.errors import BadInput, CannotTell
from specwatch.ingest import RECORDS_PATH
from specwatch.monitor.audit.messages import Import, SpanQuestion
from specwatch.monitor.audit.operations import STATUS, A, Operation, Q, read_question
from specwatch.monitor.audit.trail import raw_records
from specwatch.monitor.store.database import Store
from specwatch.network import Address, access_headers, parse_url, without_credentials
from specwatch.settings.model import Settings

_TIMEOUT_S, _SLOW_TIMEOUT_S = 60, 300
"""The second is for operations that read many records first."""


class StoreSource:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def ask(self, operation: Operation[Q, A], **fields: object) -> A:
        question = read_question(_given(fields), operation.question)
        may_create = isinstance(question, Import)  # so that a first monitor starts with a baseline
        allow_older = operation is not STATUS  # which reads the newest columns
        with Store.open(self._settings.db_url, create=may_create, allow_older=allow_older) as store:
            return operation.ask(store, self._settings, question)

    def records(self, **fields: object) -> Iterator[bytes]:
        with Store.open(self._settings.db_url, allow_older=True) as store:
            yield from raw_records(store, read_question(_given(fields), SpanQuestion))


class MonitorSource:
    def __init__(self, url: str, settings: Settings) -> None:
        self._given_url = parse_url(url, "--monitor")
        self._url = without_credentials(self._given_url)
        self._settings = settings
        is_local = Address(urlsplit(self._url).hostname or "", 0).is_loopback
        proxies = urllib.request.ProxyHandler({} if is_local else None)
        self._opener = urllib.request.build_opener(proxies)

    def ask(self, operation: Operation[Q, A], **fields: object) -> A:
        fields = _given(fields)
        read_question(fields, operation.question)
        path = operation.path
        if "{id}" in path:
            path = path.format(id=quote(str(fields.pop("id")), safe=""))
        timeout_s = _SLOW_TIMEOUT_S if operation.prepare else _TIMEOUT_S
        with self._request(path, fields, operation.changes, timeout_s) as response:
            body = response.read()
        try:
            return msgspec.json.decode(body, type=operation.answer)
        except msgspec.DecodeError:
            raise CannotTell(f"{self._url} does not answer as a monitor does") from None

    def records(self, **fields: object) -> Iterator[bytes]:
        read_question(_given(fields), SpanQuestion)
        with self._request(RECORDS_PATH, _given(fields), False) as response:
            while chunk := response.read(2**16):
                yield chunk

    @contextlib.contextmanager
    def _request(
        self, path: str, fields: dict[str, object], changes: bool, timeout_s: float = _TIMEOUT_S
    ) -> Iterator[Any]:
        if changes:
            headers = {"Content-Type": "application/json"}
            request = urllib.request.Request(self._url + path, msgspec.json.encode(fields), headers)
        else:
            request = urllib.request.Request(f"{self._url}{path}?{urlencode(fields)}")
        token = self._settings.admin_token if changes else self._settings.read_token
        for name, value in access_headers(self._given_url, token).items():
            request.add_unredirected_header(name, value)
        try:
            with self._opener.open(request, timeout=timeout_s) as response:
                yield response
        except urllib.error.HTTPError as error:
            raise self._refusal(error, "ADMIN" if changes else "READ") from None
        except (OSError, http.client.HTTPException) as error:
            if changes and not isinstance(error, urllib.error.URLError):  # the request was sent
                raise CannotTell(
                    f"the monitor at {self._url} did not answer ({error}), and may have made the "
                    "change all the same; see `specwatch audit log` before you try again"
                ) from None
            cause = getattr(error, "reason", error)
            raise CannotTell(f"cannot reach the monitor at {self._url}: {cause}") from None

    def _refusal(self, error: urllib.error.HTTPError, role: str) -> Exception:
        if error.code == 401:
            return BadInput(f"{self._url} wants another token; set SPECWATCH_{role}_TOKEN")
        try:
            with error:
                detail = msgspec.json.decode(error.read(), type=_Problem).detail
        except msgspec.DecodeError:
            return CannotTell(f"{self._url} answered {error.code}; is it a monitor?")
        return CannotTell(detail) if error.code == 409 or error.code >= 500 else BadInput(detail)


class _Problem(msgspec.Struct):
    detail: str


def _given(fields: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
