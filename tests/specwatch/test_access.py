import base64

import pytest
from starlette.exceptions import HTTPException
from starlette.requests import Request

from specwatch.admin.access import ALL_ROLES, Access
from specwatch.errors import BadInput
from specwatch.network import Address
from specwatch.settings.model import Settings

LOOPBACK, EVERYWHERE = Address("127.0.0.1", 8102), Address("0.0.0.0", 8102)
TOKENS = Settings(ingest_token="ingest-key", read_token="read-key", admin_token="admin-key")


def status(access, role, method="GET", **headers):
    headers = {"host": "127.0.0.1:8102"} | {k.replace("_", "-"): v for k, v in headers.items()}
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    try:
        access.check(Request({"type": "http", "method": method, "headers": raw}), role)
    except HTTPException as error:
        return error.status_code
    return 200


def test_beyond_loopback_the_missing_tokens_are_named():
    with pytest.raises(BadInput, match="set SPECWATCH_INGEST_TOKEN, SPECWATCH_ADMIN_TOKEN, or"):
        Access(Settings(read_token="r"), EVERYWHERE, ALL_ROLES)


def test_it_can_be_told_to_stay_open():
    access = Access(Settings(allow_open_admin=True), EVERYWHERE, ALL_ROLES)
    assert status(access, "admin", "POST", host="specwatch:8102") == 200


@pytest.mark.parametrize("role", ALL_ROLES)
def test_each_token_opens_only_its_own_role(role):
    access = Access(TOKENS, EVERYWHERE, ALL_ROLES)
    seen = {r: status(access, r, authorization=f"bearer {role}-key") for r in ALL_ROLES}
    assert seen == dict.fromkeys(ALL_ROLES, 401) | {role: 200}


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer ü", "Basic %%%ü", "read-key"])
def test_a_set_token_is_needed_on_loopback_too(header):
    assert status(Access(TOKENS, LOOPBACK, ALL_ROLES), "read", authorization=header) == 401


def test_a_browser_gives_the_token_as_a_password():
    header = "Basic " + base64.b64encode(b"anyone:read-key").decode()
    assert status(Access(TOKENS, EVERYWHERE, ALL_ROLES), "read", authorization=header) == 200


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, 200),
        ({"origin": "http://127.0.0.1:8102"}, 200),
        ({"sec_fetch_site": "same-origin"}, 200),
        ({"origin": "http://127.0.0.1:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec_fetch_site": "same-site"}, 403),
        ({"host": "rebound.example:8102", "sec_fetch_site": "same-origin"}, 403),
    ],
)
def test_a_page_on_another_site_cannot_change_anything(headers, expected):
    assert status(Access(Settings(), LOOPBACK, ALL_ROLES), "admin", "POST", **headers) == expected


def test_a_link_from_another_site_opens_a_page():
    access = Access(Settings(), LOOPBACK, ALL_ROLES)
    assert status(access, "read", sec_fetch_site="cross-site") == 200
