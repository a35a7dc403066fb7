"""What `audit` and `baseline` share: their flags, where they ask, and how they print."""

import csv
import getpass
import io
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click
from msgspec import Struct
from msgspec.structs import asdict

from specwatch.cli import options
from specwatch.cli.output import plain, print_json, print_table, utc
from specwatch.errors import BadInput

if TYPE_CHECKING:
    from specwatch.monitor.audit.operations import Operation
    from specwatch.monitor.audit.sources import MonitorSource, StoreSource

_A = TypeVar("_A")
_F = TypeVar("_F", bound=Callable[..., Any])
Row = dict[str, object]
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@])")


def _all_of(*flags: Callable[[Any], Any]) -> Callable[[_F], _F]:
    def decorate(function: _F) -> _F:
        for flag in reversed(flags):
            function = flag(function)
        return function

    return decorate


source = _all_of(options.db, options.monitor, options.config)
formats = _all_of(options.as_json, click.option("--csv", "as_csv", is_flag=True, help="Print CSV."))
scope = _all_of(
    click.option(
        "--since", metavar="TIME", help="Such as 2h, yesterday or 2026-03-01 14:00 (UTC)."
    ),
    click.option("--until", metavar="TIME", help="Likewise; a date includes its day."),
    options.deployment,
)
limit = click.option("--limit", type=int, help="Only the newest so many.  [default: 1000]")
signature = _all_of(
    click.option("--reason", metavar="TEXT", help="Why, for the audit log."),
    click.option("--by", metavar="NAME", default=lambda: _user(), help="Who.  [default: you]"),
)


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None


def source_of(flags: dict[str, Any]) -> "StoreSource | MonitorSource":
    """Remove the flags that say where to ask, which are no part of the question."""
    from specwatch.monitor.audit.sources import MonitorSource, StoreSource
    from specwatch.settings.loading import load_settings

    db, monitor = flags.pop("db"), flags.pop("monitor")
    if db and monitor:
        raise BadInput("give --db or --monitor, not both")
    settings = load_settings(flags.pop("config"), db=db)
    url = monitor or (None if settings.db else settings.monitor)
    return MonitorSource(url, settings) if url else StoreSource(settings)


def ask(
    operation: "Operation[Any, _A]", as_json: bool = False, as_csv: bool = False, **flags: Any
) -> _A:
    """With --json it prints the answer, and that ends the command."""
    if as_json and as_csv:
        raise BadInput("give --json or --csv, not both")
    answer = source_of(flags).ask(operation, **flags)
    if as_json:
        print_json(answer)
        click.get_current_context().exit()
    return answer


def print_rows(
    rows: Sequence[Row], columns: Sequence[str], as_csv: bool, hidden: Iterable[str] = ()
) -> None:
    """A table leaves out the `hidden` columns, and those that are empty. CSV has them all."""
    if as_csv:
        text = io.StringIO()
        cells = ([_inert(_timed(name, row[name])) for name in columns] for row in rows)
        csv.writer(text, lineterminator="\n").writerows([columns, *cells])
        click.echo(text.getvalue(), nl=False)
    elif rows:
        shown = [c for c in columns if c not in hidden and any(row[c] is not None for row in rows)]
        header = [name.removesuffix("_at").replace("_", " ").upper() for name in shown]
        print_table(header, ([_readable(name, row[name]) for name in shown] for row in rows))


def print_structs(heading: str, structs: Sequence[Struct]) -> None:
    if structs:
        click.echo(heading)
        print_rows(list(map(asdict, structs)), structs[0].__struct_fields__, False)


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula, also after splitting it at a `;`."""
    return _FORMULA.sub(r"\1'", plain(cell)) if isinstance(cell, str) else cell


def _timed(name: str, cell: object) -> object:
    is_time = name in ("time", "since", "until") or name.endswith("_at")
    return utc(cell) if is_time and isinstance(cell, int | float) else cell


def _readable(name: str, cell: object) -> object:
    cell = _timed(name, cell)
    if isinstance(cell, float):
        return f"{cell:+.1%}" if name.startswith("length_change") else f"{cell:.3f}"
    return f"{cell:,}" if isinstance(cell, int) else cell


def note(*texts: str | None) -> None:
    """For the reader, beside what a pipe gets."""
    for text in filter(None, texts):
        click.echo(plain(text), err=True)
