"""How commands print. Users' text stays text: no markup, no escape codes."""

import logging
import re
import sys
import time
from collections.abc import Iterable, Sequence

import click
import msgspec

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2).decode())


def plain(text: str) -> str:
    """Show control characters instead of sending them to the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def utc(ts: float | None) -> str:
    return "" if ts is None else time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(ts))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None prints as a dash. Into a pipe, a row stays on one line."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if cell is None else plain(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def start_logging(level: int = logging.INFO) -> None:
    """For long-running commands: Specwatch's own lines, and other libraries' warnings."""
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(
        format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%SZ"
    )
    logging.getLogger("specwatch").setLevel(level)
