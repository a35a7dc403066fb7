"""A finding and its evidence, for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence

import click

from specwatch.cli.output import plain, utc
from specwatch.finding import Estimate, Finding
from specwatch.monitor.wording import how_it_ended

_COLOURS = {"page": "red", "ticket": "yellow", "info": "blue"}
_MOST_NAMES = 6
_MOST_SEGMENTS = 3


def print_finding(finding: Finding) -> None:
    severity = click.style(finding.severity.upper(), fg=_COLOURS[finding.severity], bold=True)
    verdict = click.style(finding.verdict, bold=True)
    click.echo(f"{severity}  {verdict}  {finding.state}  {finding.id}")
    click.echo(
        textwrap.fill(plain(finding.summary), 98, initial_indent="  ", subsequent_indent="  ")
    )
    for label, text in _evidence(finding):
        click.echo(f"    {click.style(label.ljust(10), dim=True)}{plain(text)}")


def _evidence(finding: Finding) -> Iterator[tuple[str, str]]:
    yield "began", utc(finding.change_at)
    yield "opened", _after(finding.opened_at, finding.change_at)
    if finding.resolved_at is not None:
        why = f": {how_it_ended(finding)}" if finding.ending else ""
        yield "resolved", _after(finding.resolved_at, finding.change_at) + why
    yield "replicas", _some(finding.affected_replicas)
    if finding.cleared_replicas:
        yield "earlier", _some(finding.cleared_replicas)
    if finding.grounds:
        yield "grounds", ", ".join(finding.grounds)
    yield from _traffic(finding)
    if finding.expected_alpha is not None and finding.observed_alpha is not None:
        moved = _arrow(finding.expected_alpha, finding.observed_alpha)
        yield "alpha", f"{moved} (expected → observed), over {finding.requests:,} requests"
    if (change := finding.like_for_like) is not None:
        mix = "" if finding.mix is None else f", {finding.mix:+.3f} from the mix of traffic"
        yield "split", f"{change.value:+.3f} like for like ({_bounds(change)}){mix}"
    if finding.tokens_lost_per_s is not None:
        yield "cost", f"{finding.tokens_lost_per_s:,.1f} tokens a second"
    if finding.positions:
        rates = (
            f"{p.position}: {_arrow(p.expected_rate, p.observed_rate, 2)}"
            for p in finding.positions
        )
        yield "positions", "   ".join(rates)
    for rank, segment in enumerate(finding.segments[:_MOST_SEGMENTS]):
        moved = _arrow(segment.expected_alpha, segment.observed_alpha)
        yield (
            "" if rank else "segments",
            f"{moved}  {segment.segment} ({segment.requests:,} requests)",
        )
    if finding.next_command:
        yield "next", finding.next_command


def _traffic(finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.adapter:
        yield "adapter", finding.adapter
    if finding.min_prompt_tokens:
        yield "context", f"prompts of {finding.min_prompt_tokens:,} tokens or more"
    if finding.traffic_share is not None:
        yield "share", f"{finding.traffic_share:.1%} of requests"
    if finding.example_requests:
        yield "examples", _some(finding.example_requests)


def _bounds(estimate: Estimate) -> str:
    """Rounding must not make an interval look like a certainty."""
    low, high = round(estimate.low, 3), round(estimate.high, 3)
    if low == high:
        low, high = low - 0.001, high + 0.001
    return f"{low:+.3f} to {high:+.3f}"


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + f" and {more} more" * (more > 0)


def _arrow(before: float, after: float, digits: int = 3) -> str:
    return f"{before:.{digits}f} → {after:.{digits}f}"


def _after(ts: float, start: float) -> str:
    seconds = ts - start
    if seconds < 120:
        return f"{utc(ts)}, {seconds:.1f} s later"
    later = f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
    return f"{utc(ts)}, {later} later"
