"""The speed-up on the overview, by the report's method, or why there is none."""

from typing import NamedTuple

import sqlalchemy as sa

from specwatch.monitor.audit.messages import SpanQuestion
from specwatch.monitor.audit.scope import one_deployment
from specwatch.monitor.payoff.curve import MIN_REQUESTS
from specwatch.monitor.report.evidence import NEARLY_ALL, ReportEvidence
from specwatch.monitor.report.reading import window_of
from specwatch.monitor.report.savings import buckets_of, saving_of
from specwatch.settings.model import Settings
from specwatch.settings.payoff import PayoffSettings


class Speedups(NamedTuple):
    overall: float | None = None
    by_batch: dict[str, float] = {}
    caveat: str | None = None
    """Why there is none, or what it leaves out."""


def read_speedups(db: sa.Connection, name: str, since: float, settings: Settings) -> Speedups:
    deployment, payoff = one_deployment(db, name), settings.payoff.get(name, PayoffSettings())
    window = window_of(db, deployment, SpanQuestion(since=f"{max(0, since):.0f}"))
    evidence = window and ReportEvidence(db, deployment, window, payoff)
    if not evidence or not evidence.drafted:
        return Speedups(caveat="no request had a draft")
    timings = evidence.speculating()
    saving = saving_of(buckets_of(timings), evidence.curve)
    if saving.all.requests < MIN_REQUESTS:
        return Speedups(caveat=f"under {MIN_REQUESTS} requests have their times and batch size")
    if evidence.curve_lack:
        is_set = payoff.curve or payoff.baseline
        lack = (
            "its curve or baseline cannot be used"
            if is_set
            else "no engine without a draft to compare with"
        )
        return Speedups(caveat=lack)
    if not saving.speedup:
        return Speedups(caveat="the curve lacks these batches or contexts")
    by_batch = {}
    for batch in {batch for of_method in timings.values() for batch in of_method}:
        of_batch = (each[batch] for each in timings.values() if batch in each)
        if speedup := saving_of(of_batch, evidence.curve).speedup:
            by_batch[batch] = speedup
    share = saving.covered.requests / saving.all.requests
    part = f"on {share:.0%} of requests" if share < NEARLY_ALL else None
    return Speedups(saving.speedup, by_batch, part)
