"""Read `--db`. It may hold a password, so no message repeats what could not be understood."""

import re
from pathlib import Path

import sqlalchemy as sa

from specwatch.errors import BadInput

_EXPECTED = "--db: expected sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE"
_PASSWORD = re.compile(r"(?i)(password|passwd|pwd)\s*=")
_MEANT_FOR_A_SERVER = re.compile(
    r"""(?ix)
    (.*[\s;])? (host|hostaddr|port|dbname|user|service|server|database) \s* =  # keywords
    | (postgres|postgresql|sqlite) (\+\w+)? (:|//)    # a URL that lacks a slash or its colon
    | [^/]* : .* @ | [\w.@-]+ : \d+ (/|$)             # a URL that lacks its scheme
    """
)
_QUERY = re.compile(r"\?(?=\w+=)")
_AROUND_PASSWORD = re.compile(r"(?s)([^:]+://[^:/]*:)(.*)(@[^@]*)")


def parse_location(text: str) -> sa.URL:
    """A URL of SQLite or PostgreSQL, or the path of a SQLite file."""
    text = text.strip()
    if "://" not in text:
        if _PASSWORD.search(text) or (
            not text.startswith("./") and _MEANT_FOR_A_SERVER.match(text)
        ):
            raise BadInput(f"{_EXPECTED}; if it is a file's name, put ./ before it")
        return _file(text)
    url = _parse_url(text)
    if _PASSWORD.search(f"{url.username} {url.host} {url.database}"):
        raise BadInput(f"{_EXPECTED}; options go after a ?")
    if url.get_backend_name() in ("postgres", "postgresql"):
        _check_options(url)
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and not (url.host or url.username or url.password):
        return _file(url.database)
    raise BadInput(_EXPECTED)


def name_of(url: sa.URL) -> str:
    """As it may stand in a log or on a page."""
    return url.set(query={}).render_as_string(hide_password=True).replace("+psycopg", "")


def _file(path: str | None) -> sa.URL:
    if not path or path == ":memory:":
        raise BadInput(_EXPECTED)
    return sa.URL.create("sqlite", database=str(Path(path).expanduser()))


def _parse_url(text: str) -> sa.URL:
    """SQLAlchemy ends a password at the first @, and would take the rest of it for the host."""
    address, *query = _QUERY.split(text, maxsplit=1)
    if parts := _AROUND_PASSWORD.fullmatch(address):
        before, password, after = parts.groups()
        if "/" in password.partition("@")[2]:  # or it is the database's name that has the @
            raise BadInput(f"{_EXPECTED}; write an @ in the password as %40")
        address = before + password.replace("@", "%40") + after
    try:
        return sa.make_url(address).update_query_string("".join(query), append=True)
    except (sa.exc.ArgumentError, ValueError):
        raise BadInput(_EXPECTED) from None


def _check_options(url: sa.URL) -> None:
    """The driver would quote an unknown one, which may be the end of a password."""
    try:
        from psycopg.pq import Conninfo
    except ImportError:
        raise BadInput("PostgreSQL needs its driver: pip install 'specwatch[postgres]'") from None
    if url.query.keys() - {option.keyword.decode() for option in Conninfo.get_defaults()}:
        raise BadInput(
            "--db: PostgreSQL does not know one of the options after the ?; "
            "in a password, write & as %26 and ? as %3F"
        )
