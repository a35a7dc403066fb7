"""Does the canary fail more requests?"""

from collections.abc import Sequence
from math import sqrt
from typing import Literal

from specwatch.drift.gate.evidence import MIN_LIVE_REQUESTS, Evidence
from specwatch.drift.gate.verdict import Figure, Observed
from specwatch.drift.paired import MIN_PAIRS
from specwatch.finding import Estimate
from specwatch.record import Record
from specwatch.strata import Z_95

_LEAST_LIMIT, _LIMIT_OF_STABLE = 0.01, 0.5
"""Of all requests, or of the stable's failed ones if that is more."""


def examine(evidence: Evidence) -> Observed:
    found = Observed()
    # A prompt that both refuse is too long for both.
    pairs = [
        p for p in evidence.pairs if not p.stable.outcome == p.canary.outcome == "client_error"
    ]
    if len(pairs) >= MIN_PAIRS:
        stable, canary = ([_failed(pair[side]) for pair in pairs] for side in (1, 2))
        found.figures.append(_figure("probes", "probes failed", stable, canary))
    sides = [[r.outcome for r in side if r.outcome] for side in (evidence.stable, evidence.canary)]
    if all(sides):
        stable, canary = ([outcome == "server_error" for outcome in side] for side in sides)
        failed = _figure("live", "live requests failed", stable, canary)
        if failed.fails or min(map(len, sides)) >= MIN_LIVE_REQUESTS:
            found.figures.append(failed)
        # Clients cause these too, but so does a canary with a shorter context or no adapter.
        stable, canary = ([outcome == "client_error" for outcome in side] for side in sides)
        refused = _figure("live", "live requests were refused", stable, canary, may_fail=False)
        if refused.is_sure and refused.objects:
            found.figures.append(refused)
    if not found.figures:
        found.notes.append("Too few requests have a known outcome.")
    return found


def _failed(probe: Record) -> bool:
    return probe.outcome in ("server_error", "client_error")


def _figure(
    source: Literal["probes", "live"],
    what: str,
    stable: Sequence[bool],
    canary: Sequence[bool],
    may_fail: bool = True,
) -> Figure:
    """The interval is Agresti and Caffo's (2000). The test asks where the failures fell."""
    from scipy.special import bdtrc

    (a, n), (b, m) = ((sum(side), len(side)) for side in (stable, canary))
    before, after, rise = (a + 1) / (n + 2), (b + 1) / (m + 2), b / m - a / n
    reach = Z_95 * sqrt(before * (1 - before) / (n + 2) + after * (1 - after) / (m + 2))
    return Figure(
        source=source,
        text=f"{b:,} of {m:,} {what}, and {a:,} of the stable's {n:,}.",
        harm=Estimate(rise, min(rise, after - before - reach), max(rise, after - before + reach)),
        limit=max(_LEAST_LIMIT, _LIMIT_OF_STABLE * a / n),
        p=float(bdtrc(b - 1, a + b, m / (n + m))) if b else 1.0,
        may_fail=may_fail,
    )
