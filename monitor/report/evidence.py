"""All that the store and the settings say of one deployment in one span."""

import sqlalchemy as sa

from specwatch.monitor.report.reading import (
    read_traffic,
    service_by_step,
    sum_acceptance,
    total_of,
)
from specwatch.monitor.report.savings import buckets_of
from specwatch.monitor.report.sources import curve_for
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.periods import PeriodRange
from specwatch.monitor.store.timing import NO_SPECULATION, UNOBSERVED, Timings
from specwatch.settings.payoff import PayoffSettings

NEARLY_ALL = 0.95
PER_REQUEST = "`specwatch collect --tap SOCKET` or `--listen HOST:PORT` gives them."


class ReportEvidence:
    def __init__(
        self, db: sa.Connection, deployment: Deployment, window: PeriodRange, payoff: PayoffSettings
    ) -> None:
        self.db, self.deployment, self.window, self.payoff = db, deployment, window, payoff
        self.steps = service_by_step(db, deployment, window, window.step_s)
        """Those of a plot."""
        self.service = total_of(self.steps)
        self.traffic, self.latest_k = read_traffic(db, deployment, window)
        self.drafted = self._sum("drafted")
        self.has_drafts = bool(self.drafted)
        self.requests = int(sum(self.service.outcomes.values()) or self._sum("requests"))
        timings = self.service.timings
        self.curve, self.curve_source, self.curve_lack = curve_for(
            db, deployment.name, payoff, window, timings
        )
        # A relay may see no counts of an engine whose counters show that it speculates.
        is_unseen = self.has_drafts and not any(timing.steps for timing in buckets_of(timings))
        self._plain = (NO_SPECULATION,) if is_unseen else (NO_SPECULATION, UNOBSERVED)

    def _sum(self, column: str) -> float:
        sums = sum_acceptance(self.db, self.deployment, self.window, "workload", column)
        return sum(sums.values())

    def speculating(self, timings: Timings | None = None) -> Timings:
        """Of the whole span, unless those of a step are given."""
        given = self.service.timings if timings is None else timings
        return {method: by_batch for method, by_batch in given.items() if method not in self._plain}
