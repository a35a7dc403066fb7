"""Engines spread one report over several lines: a leader, and those that follow it."""

from itertools import pairwise
from math import inf

from msgspec.structs import replace

from specwatch.engines.dialect import LogLine

_EVERY_STEP = 0.95
"""Of the tokens generated. The rest are each request's first."""
_ROUNDING = 0.02
"""Of an acceptance length as it is logged, and of a sum of rates."""
_LOOK_BACK = 64
_TOLD_BY_FOLLOWERS = (
    "speculation",
    "method",
    "k",
    "steps",
    "drafted",
    "verified",
    "accepted",
    "position_accepted",
    "gauge_length",
)


def paired(lines: list[LogLine], counts_alone: bool) -> list[LogLine]:
    """Join each line that follows to its leader, among those of one process and one second.

    `counts_alone` says that running totals are all that the log has, and repeat no other line.
    """
    leaders = [line for line in lines if not line.follows]
    followers = [line for line in lines if line.follows]
    several_ranks = len({line.sample.rank for line in leaders}) > 1
    if several_ranks and not _are_in_order(lines):
        lines = _by_throughput(leaders, followers)
    elif len(leaders) == 1 or any(line.sample.requests for line in leaders):
        lines = leaders + followers
    joined: list[LogLine] = []
    for line in lines:
        latest = range(len(joined))[: -_LOOK_BACK - 1 : -1] if line.follows else ()
        if (index := next((n for n in latest if _agree(joined[n], line)), None)) is not None:
            joined[index] = _joined(joined[index], line)
        elif counts_alone or not line.cumulative:
            joined.append(line)
    return joined


def _are_in_order(lines: list[LogLine]) -> bool:
    """No line has more tokens from verify steps than its leader generated."""
    return not lines[0].follows and all(
        not a.follows and (b.tokens_per_s or 0) * _EVERY_STEP <= (a.tokens_per_s or inf) + 1
        for a, b in pairwise(lines)
        if b.follows
    )


def _by_throughput(leaders: list[LogLine], followers: list[LogLine]) -> list[LogLine]:
    """Only a rank's leader names it, but both of its lines tell how fast it generates."""

    def speed(line: LogLine) -> tuple[float, int]:
        return -(line.tokens_per_s or 0), line.sample.rank or 0

    leaders, followers = sorted(leaders, key=speed), sorted(followers, key=speed)
    pairs = [line for pair in zip(leaders, followers, strict=False) for line in pair]
    return pairs + leaders[len(followers) :] + followers[len(leaders) :]


def _agree(first: LogLine, second: LogLine) -> bool:
    """A line on load takes any counts. A request's line takes only what fits its own figures."""
    leader, follower = first.sample, second.sample
    if not leader.requests:
        return leader.drafted is None and not (leader.gauge_length or first.follows)
    if follower.drafted is not None:
        return (follower.drafted, follower.accepted) == (leader.drafted, leader.accepted)
    accepted_a_step = (leader.accepted or 0) / leader.steps if leader.steps else 0
    return not first.rates and abs(sum(second.rates) - accepted_a_step) < _ROUNDING


def _joined(leader: LogLine, follower: LogLine) -> LogLine:
    sample = follower.sample
    known = {name: getattr(sample, name) for name in _TOLD_BY_FOLLOWERS}
    changes = {name: value for name, value in known.items() if value is not None}
    rates = follower.rates or leader.rates
    return replace(leader, sample=replace(leader.sample, **changes), rates=rates)
