"""The form on a finding's page, with the headers that browsers send."""

import logging

import pytest

from tests.support.monitor import text_of
from tests.support.paged import TOKENS, paged

pytestmark = pytest.mark.slow
OWN = {"Sec-Fetch-Site": "same-origin", "Accept": "text/html"}
SIGNED = {"by": "<b>ada</b>", "reason": "rolling\0 back\r\n<i>v2</i>"}


def send(monitor, headers=OWN, auth=None, **fields):
    return monitor.http.post(monitor.path, data=SIGNED | fields, headers=headers, auth=auth)


def test_it_takes_the_typed_admin_token_and_shows_who_and_why_as_text(db_url, caplog):
    caplog.set_level(logging.DEBUG, "specwatch")
    with paged(db_url, **TOKENS) as monitor:
        refusals = [
            (403, send(monitor)),
            (403, send(monitor, token="read-key")),
            (403, send(monitor, token="admin-key-ü")),
            (403, send(monitor, OWN | {"Sec-Fetch-Site": "cross-site"}, token="admin-key")),
            (401, send(monitor, auth=("ada", "admin-key"), token="admin-key")),
            (422, send(monitor, token="admin-key", by=" ")),
            (422, send(monitor, token="admin-key", reason="x" * 1001)),
            (413, send(monitor, token="admin-key", reason="x" * 40_000)),
        ]
        for status, response in refusals:
            assert (response.status_code, response.text[:15]) == (status, "<!doctype html>")
            assert "-key" not in response.text
        assert 'value="&lt;b&gt;ada' in refusals[0][1].text
        assert monitor.get("log")["log"] == []

        done = send(monitor, token="admin-key")
        assert (done.status_code, done.headers["Location"]) == (303, f"./{monitor.finding}")
        assert monitor.metric("finding_acknowledged") == 1
        send(monitor, token="admin-key", by="bob", reason="me too")
        for path in (monitor.path, "/"):
            shown = text_of(monitor, path)
            assert "&lt;b&gt;ada&lt;/b&gt; acknowledged it at" in shown
            assert "rolling back &lt;i&gt;v2&lt;/i&gt;" in shown
        assert "me too" in text_of(monitor, monitor.path)
    assert "admin-key" not in caplog.text


def test_credentials_that_a_browser_has_cached_acknowledge_nothing(sqlite_url):
    with paged(sqlite_url, read_token="one-key", admin_token="one-key") as monitor:
        forged = {"Origin": "http://other.test"}
        assert send(monitor, forged, auth=("ada", "one-key")).status_code == 403
        assert monitor.get("log")["log"] == []


@pytest.mark.parametrize("settings", [{}, {"allow_open_admin": True}])
def test_without_a_token_only_the_monitors_own_page_may_send_it(sqlite_url, settings):
    with paged(sqlite_url, **settings) as monitor:
        assert 'name="token"' not in monitor.http.get(monitor.path).text
        forgeries = [{}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}]
        forgeries += [{"Sec-Fetch-Site": site} for site in ("same-site", "cross-site")]
        if not settings:
            forgeries.append({"Host": "rebound.test", "Origin": "http://rebound.test"})
        assert {send(monitor, headers).status_code for headers in forgeries} == {403}
        assert monitor.get("log")["log"] == []
        assert send(monitor, {"Origin": monitor.url}).status_code == 303
