import pytest

from specwatch.errors import BadInput
from specwatch.network import (
    Address,
    bound_address,
    listen_on,
    parse_address,
    parse_engine_url,
    without_credentials,
)


@pytest.mark.parametrize(
    ("text", "url", "loopback"),
    [
        ("127.0.0.1:8102", "http://127.0.0.1:8102", True),
        ("8102", "http://127.0.0.1:8102", True),
        ("LocalHost:80", "http://LocalHost:80", True),
        ("[::1]:8102", "http://[::1]:8102", True),
        ("0.0.0.0:8102", "http://127.0.0.1:8102", False),
    ],
)
def test_addresses(text, url, loopback):
    address = parse_address(text, "--admin")
    assert (address.url, address.is_loopback) == (url, loopback)


@pytest.mark.parametrize("text", ["localhost", "localhost:99999", "http://localhost:1", ":²"])
def test_a_bad_address_names_its_flag(text):
    with pytest.raises(BadInput, match=r"^--admin: expected HOST:PORT"):
        parse_address(text, "--admin")


@pytest.mark.parametrize("text", ["localhost:80", "http://localhost:80/", " localhost:80/v1/ "])
def test_an_engine_url_as_people_paste_it(text):
    assert parse_engine_url(text, "--upstream") == "http://localhost:80"


@pytest.mark.parametrize("text", ["", "ftp://localhost", "localhost:port", "http://[", "a b"])
def test_a_bad_url_names_its_flag(text):
    with pytest.raises(BadInput, match=r"^--upstream: expected a URL"):
        parse_engine_url(text, "--upstream")


def test_a_busy_port_is_bad_input():
    with (
        listen_on(Address("127.0.0.1", 0), "--admin") as first,
        pytest.raises(BadInput, match="Address already in use"),
    ):
        listen_on(bound_address(first), "--admin")


def test_a_password_stays_out_of_messages():
    assert without_credentials("https://me:p@ss@localhost:1/a") == "https://localhost:1/a"
