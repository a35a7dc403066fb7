"""Results as the rows of a Markdown table."""

from collections.abc import Iterable, Sequence
from math import inf
from statistics import median

import click


def cell(delays: Sequence[int | None], harmless: bool) -> str:
    """The runs that paged, or else the median count of requests until the page."""
    missed = delays.count(None)
    if harmless:
        return str(len(delays) - missed)
    middle = median(inf if delay is None else delay for delay in delays)
    if middle == inf:
        return f"missed {missed}"
    return f"{middle:,.0f}" + f", missed {missed}" * (missed > 0)


def print_header(cells: Sequence[str]) -> None:
    click.echo()
    print_row(cells)
    print_row(["---"] * len(cells))


def print_row(cells: Iterable[str]) -> None:
    click.echo(f"| {' | '.join(cells)} |")
