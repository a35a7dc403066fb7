"""Compare how often something, such as an error, happened on each side."""

from collections.abc import Sequence
from math import sqrt
from typing import Literal

from specwatch.drift.gate.figures import Figure
from specwatch.finding import Estimate
from specwatch.strata import Z_95

_LIMIT_OF_STABLE = 0.5


def share_figure(
    source: Literal["probes", "live"],
    what: str,
    stable: Sequence[bool],
    canary: Sequence[bool],
    limit: float,
    may_fail: bool = True,
) -> Figure:
    """The `limit` is a share of all requests; half of the stable's own share counts if it is more.

    The interval is Agresti and Caffo's (2000). The test asks on which side the events fell.
    """
    from scipy.special import bdtrc

    (a, n), (b, m) = ((sum(side), len(side)) for side in (stable, canary))
    before, after, rise = (a + 1) / (n + 2), (b + 1) / (m + 2), b / m - a / n
    reach = Z_95 * sqrt(before * (1 - before) / (n + 2) + after * (1 - after) / (m + 2))
    return Figure(
        source=source,
        text=f"{b:,} of {m:,} {what}, and {a:,} of the stable's {n:,}.",
        harm=Estimate(rise, min(rise, after - before - reach), max(rise, after - before + reach)),
        limit=max(limit, _LIMIT_OF_STABLE * a / n),
        p=float(bdtrc(b - 1, a + b, m / (n + m))) if b else 1.0,
        may_fail=may_fail,
    )
