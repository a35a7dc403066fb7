"""Recording rules for the SLOs: the share of bad requests, the pace of the burn, the budget left.

Only an objective's own rules read the replicas' series. Every longer window adds up their results,
so it is cheap, is weighted by traffic, and outlives the pods that it counted. The shared rules
name no objective: they join with each one's constant series.
"""

from collections.abc import Iterator
from typing import NamedTuple

from specwatch.alerts.rule import RecordingRule
from specwatch.alerts.slo_counts import named_deployment, objective_rules, sources, terms_of
from specwatch.catalogue import rules
from specwatch.promql import PLACE, Scope

INTERVAL = "30s"
_OVERLAP = 10  # at that interval, a request is counted in ten 5-minute increases
_MAX_BAD_RATIO = 0.9  # or a lax target could ask for more bad requests than there are


class _Burn(NamedTuple):
    pace: str
    long: str
    short: str
    long_hours: int
    budget_spent: float


# Google's Site Reliability Workbook, "Alerting on SLOs": over 30 days, rates of 14.4, 6, 3 and 1.
_BURNS = (
    _Burn("fast", "1h", "5m", 1, 0.02),
    _Burn("fast", "6h", "30m", 6, 0.05),
    _Burn("slow", "1d", "2h", 24, 0.1),
    _Burn("slow", "3d", "6h", 72, 0.1),
)


def recordings(at: Scope) -> Iterator[RecordingRule]:
    for slo in at.settings.slos.every():
        yield from objective_rules(at, slo.indicator, slo.objective.is_narrowed, terms_of(slo))
        for deployment in dict.fromkeys(slo.objective.deployments):
            yield named_deployment(slo.name, deployment)
    yield from shared_rules(at)


def shared_rules(at: Scope) -> Iterator[RecordingRule]:
    yield from sources(at)
    for window, series in rules.SLO_BAD_RATIO.items():
        yield RecordingRule(series, _bad_ratio(at, window))
    for pace in ("fast", "slow"):
        burns = (_burning(at, burn) for burn in _BURNS if burn.pace == pace)
        yield RecordingRule(rules.SLO_BURNING, "\nor\n".join(burns), {"pace": pace})


def budget_left(at: Scope) -> RecordingRule:
    spent = _bad_ratio(at, f"{at.settings.slos.period_days}d")
    return RecordingRule(
        rules.SLO_BUDGET_LEFT, f"1 - {spent}\n/ on (slo) group_left () {budget(at)}"
    )


def budget(at: Scope, *matchers: str) -> str:
    """One series for each SLO, also while that of its earlier settings lingers."""
    return f"max by (slo) ({at(rules.SLO_BUDGET, *matchers)})"


def _total(at: Scope, series: rules.Recorded, window: str) -> str:
    """What was counted under the same name but another definition is left out."""
    counts = at(series) if window == "5m" else f"sum_over_time({at(series)}[{window}])"
    return f"sum by ({PLACE}, slo) ({counts} and on (slo, definition) {at(rules.SLO_BUDGET)})"


def _bad_ratio(at: Scope, window: str) -> str:
    bad, requests = (_total(at, s, window) for s in (rules.SLO_BAD_REQUESTS, rules.SLO_REQUESTS))
    return f"{bad}\n/ ({requests} > 0)"


def _burning(at: Scope, burn: _Burn) -> str:
    # Under a rate of 1 the budget lasts, whatever share of it a short period puts in the window.
    rate = f"{burn.budget_spent} * {at.settings.slos.period_days} * 24 / {burn.long_hours}"
    allowed = f"scalar(clamp_min(vector({rate}), 1)) * {budget(at)}"
    limit = f"on (slo) group_left () clamp_max({allowed}, {_MAX_BAD_RATIO})"
    bad_requests = f"{_total(at, rules.SLO_BAD_REQUESTS, burn.long)} / {_OVERLAP}"
    return (
        f"{at(rules.SLO_BAD_RATIO[burn.short])} > {limit}\n"
        f"and {at(rules.SLO_BAD_RATIO[burn.long])} > {limit}\n"
        f"and on ({PLACE}, slo) {bad_requests} >= {at.settings.alerting.min_bad_requests}"
    )
